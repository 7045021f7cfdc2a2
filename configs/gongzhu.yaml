# Gongzhu from nothing, by self-play on two cores. See docs/gongzhu.md.
seed_everything: 0

task:
  class_path: lit_rl.tasks.gongzhu.Gongzhu
  init_args:
    envs_per_worker: 512 # games in a generation
    opponents: [greedy, rules]

model:
  class_path: lit_rl.algorithms.AlphaZero
  init_args:
    policy:
      class_path: lit_rl.policies.search.SearchPolicy
      init_args:
        widths: [256]
        blocks: 2
        base_simulations: 0
        simulations_per_move: 2
    value_weight: 0.03
    trace: 0.5
    lr: 0.001
    final_lr: 0.00005
    lr_decay_frames: 1800000
    weight_decay: 0.0001

data:
  class_path: lit_rl.data.ReplayData
  init_args:
    workers: 1 # the learner has the other core
    asynchronous: true
    learner_threads: 1
    batch_size: 512
    warmup_frames: 0
    max_frames: 1800000 # moves that offered a choice: about 38 a game
    sampler:
      class_path: lit_rl.data.WindowSampler
      init_args:
        generations: 3
        passes: 3

weights:
  every_steps: 20
benchmark:
  every_steps: 3600

trainer:
  max_time: "00:00:08:00"
  accelerator: cpu
  log_every_n_steps: 50
