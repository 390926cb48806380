# The paper's model and search on the Pendulum: a transformer, and beam search by likelihood.
/**:
  ros__parameters:
    model: pendulum-gpt
    control_rate: 20.0

    # `beamplan bench pendulum-gpt --objective likelihood --rate 20` finds what your machine holds.
    objective: likelihood
    beam_width: 256
    horizon: 10
    context_size: 5

    autostart: true
    fallback: 0.0
    state_timeout: 0.5

    env: Pendulum-v1
