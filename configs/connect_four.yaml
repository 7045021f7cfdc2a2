# AlphaZero for Connect Four, in under 30 minutes on two cores. See docs/games.md.
seed_everything: 0

task:
  class_path: lit_rl.tasks.game.GameTask
  init_args:
    game: lit_rl.tasks.game.connect_four:ConnectFour
    self_play_opening_moves: 10
    envs_per_worker: 256
    opponents: [mcts, random, untrained]
    simulations: 100
    opening_moves: 4 # two would give only 49 openings
    validation_cases: 75

model:
  class_path: lit_rl.algorithms.AlphaZero
  init_args:
    policy:
      class_path: lit_rl.policies.search.SearchPolicy
      init_args:
        channels: 24
        blocks: 4
        simulations: 24
    value_weight: 1.5
    trace: 0.7
    lr: 0.002
    final_lr: 0.0001
    lr_decay_frames: null # over trainer.max_time
    weight_decay: 0.01
    max_grad_norm: 2

data:
  class_path: lit_rl.data.ReplayData
  init_args:
    workers: 2 # the learner needs only a part of a core
    asynchronous: true
    learner_threads: 1 # a second would only wait for a core that a worker has
    batch_size: 256
    warmup_frames: 0
    sampler:
      class_path: lit_rl.data.WindowSampler
      init_args:
        generations: 12
        passes: 3

weights:
  every_steps: 20
benchmark:
  every_steps: 1000000
  times: 3 # few and far apart, or the noise of the ratings would choose the best

trainer:
  max_time: "00:00:27:30" # the start and the test take up to two more minutes
  accelerator: cpu
  log_every_n_steps: 50
