# DQN on CartPole, in one process. See docs/gym.md.
# Another environment: --task.env_id=Acrobot-v1, or your own as module:Id.
seed_everything: 0

task:
  class_path: lit_rl.tasks.gym.Gym
  init_args:
    env_id: CartPole-v1
    envs_per_worker: 32

model:
  class_path: lit_rl.algorithms.DQN
  init_args:
    policy:
      class_path: lit_rl.policies.q_network.QNetwork
      init_args:
        widths: [64, 64]
        dueling: true
    gamma: 0.995
    n_step: 10
    double: false
    loss: squared # Huber's loss would mute the rare falls, which teach the most
    lr: 0.005
    final_lr: 0.001
    lr_decay_frames: 200000

data:
  class_path: lit_rl.data.ReplayData
  init_args:
    workers: 0
    batch_size: 256
    samples_per_frame: 8
    steps_per_job: 4
    warmup_frames: 1000
    max_frames: 400000
    capacity: 40000
    sampler: lit_rl.data.PrioritisedSampler

target:
  every_steps: 5
epsilon:
  end: 0.02
  decay_frames: 10000
stop:
  threshold: null # the environment's own: 475 for CartPole
benchmark:
  every_steps: 250

trainer:
  accelerator: cpu # a GPU only slows a network this small
  log_every_n_steps: 50
