# Overlay: PPO on Atari, sized for two CPU cores: one acts while the other learns.
#   --config ppo --config ppo_atari
task:
  init_args:
    env_id: ALE/Pong-v5
    envs_per_worker: 16
    validation_cases: 6
    test_cases: 30

model:
  init_args:
    policy:
      init_args:
        convolutions: [[16, 4, 4], [32, 3, 2], [32, 3, 2]]
        motion_gain: 4
        widths: [256]
        layer_norm: false
    gamma: 0.99
    gae_lambda: 0.95
    clip: 0.2
    epochs: 3
    minibatches: 8
    entropy_bonus: 0.01
    lr: 0.001
    final_lr: 0.0001
    decay_frames: 2000000

data:
  init_args:
    workers: 1
    steps_per_job: 64
    max_frames: null

benchmark:
  every_steps: 6000

trainer:
  max_time: "00:00:20:00"
