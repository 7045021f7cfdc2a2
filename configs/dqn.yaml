# Double DQN for any environment with discrete actions. See docs/gym.md.
# Another environment: --task.env_id=Acrobot-v1, or your own as module:Id.
seed_everything: 0

task:
  class_path: lit_rl.tasks.gym.Gym
  init_args:
    env_id: CartPole-v1
    envs_per_worker: 16

model:
  class_path: lit_rl.algorithms.DQN
  init_args:
    policy:
      class_path: lit_rl.policies.q_network.QNetwork
      init_args:
        widths: [128, 128]
        dueling: true
    gamma: 0.99
    n_step: 3
    loss: squared
    lr: 0.001
    final_lr: 0.0002
    lr_decay_frames: 500000

data:
  class_path: lit_rl.data.ReplayData
  init_args:
    workers: 0
    batch_size: 128
    samples_per_frame: 8
    warmup_frames: 5000
    max_frames: 500000
    capacity: 100000
    sampler: lit_rl.data.PrioritisedSampler

target:
  every_steps: 50
epsilon:
  end: 0.05
  decay_frames: 50000
stop:
  threshold: null # the environment's own, if it has one
benchmark:
  every_steps: 1000

trainer:
  accelerator: cpu # a GPU only slows a network this small
  log_every_n_steps: 100
