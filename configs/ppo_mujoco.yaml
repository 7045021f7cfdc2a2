# Overlay: PPO on MuJoCo's robots, sized for two CPU cores: one acts while the other learns.
#   --config ppo --config ppo_mujoco
task:
  init_args:
    env_id: HalfCheetah-v5

model:
  init_args:
    policy:
      init_args:
        deviation: 0.5
    gamma: 0.98
    minibatches: 4
    entropy_bonus: 0
    lr: 0.002
    decay_frames: 3000000

data:
  init_args:
    workers: 1
    steps_per_job: 32
    max_frames: null

stop: null
benchmark:
  every_steps: 8000

trainer:
  max_time: "00:00:15:00"
