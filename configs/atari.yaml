# Atari as Actor-Sharer-Learner, sized for two CPU cores: one acts while the other learns.
# Another game: --task.env_id=ALE/Breakout-v5. The published scale: --config atari_gpu.
seed_everything: 0

task:
  class_path: lit_rl.tasks.gym.Gym
  init_args:
    env_id: ALE/Pong-v5
    envs_per_worker: 16
    validation_cases: 6
    test_cases: 30

model:
  class_path: lit_rl.algorithms.DQN
  init_args:
    policy:
      class_path: lit_rl.policies.q_network.QNetwork
      init_args:
        # An eighth of the Nature CNN's arithmetic. For that one: null, with widths [512].
        convolutions: [[16, 4, 4], [32, 3, 2], [32, 3, 2]]
        motion_gain: 4
        widths: [256]
        dueling: true
    n_step: 8
    double: false # saves a pass through the network
    lr: 0.001
    final_lr: 0.00005
    lr_decay_frames: 1000000
    adam_eps: 0.00001

data:
  class_path: lit_rl.data.ReplayData
  init_args:
    workers: 1
    asynchronous: true
    batch_size: 64
    samples_per_frame: 3
    steps_per_job: 16
    warmup_frames: 5000
    capacity: 300000
    sampler: lit_rl.data.PrioritisedSampler
    learner_threads: 1

target:
  every_steps: 100
epsilon:
  end: 0.01
  decay_frames: 50000
weights:
  every_steps: 20
benchmark:
  every_steps: 7000

trainer:
  max_time: "00:00:18:30"
  log_every_n_steps: 200
