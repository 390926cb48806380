# MuJoCo's Hopper at its own 125 Hz. The simulator needs: pip install 'gymnasium[mujoco]'
/**:
  ros__parameters:
    model: hopper
    control_rate: 125.0

    # A tick lasts 8 ms. `beamplan bench hopper --rate 125` finds the search that your core holds.
    objective: reward
    beam_width: 256
    horizon: 10
    delay_steps: 2

    fallback: 0.0
    state_timeout: 0.1

    env: Hopper-v5
