# MuJoCo's Hopper at its own 125 Hz. The simulator needs: pip install 'gymnasium[mujoco]'
/**:
  ros__parameters:
    model: hopper
    control_rate: 125.0

    # A tick lasts 8 ms. `beamplan bench hopper --rate 125` finds a search that never overruns.
    objective: reward
    beam_width: 32
    horizon: 5
    delay_steps: 2

    fallback: 0.0
    state_timeout: 0.1

    env: Hopper-v5
