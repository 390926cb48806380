# The Pendulum, and a start for your own file. docs/parameters.md lists every parameter.
/**:
  ros__parameters:
    model: pendulum        # A shipped name, or a file from `beamplan train`.
    device: auto
    control_rate: 20.0

    # These can change while it runs: ros2 param set /beamplan beam_width 64
    objective: likelihood  # Or reward, or goal.
    beam_width: 256
    horizon: 10
    context_size: 5

    # On a robot, read docs/safety.md, choose the fallback, and turn autostart off.
    autostart: true
    fallback: 0.0          # Zero torque.
    state_timeout: 0.5
    delay_steps: 0

    env: Pendulum-v1       # The simulator's task.
