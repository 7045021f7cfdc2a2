# From this folder: lit-rl fit --config tardiness.yaml. See docs/tutorial.md.
task: tardiness.Tardiness

model:
  class_path: lit_rl.algorithms.Reinforce
  init_args:
    policy: tardiness.Dispatcher
    lr: 0.05
    lr_half_life_batches: 60

data:
  class_path: lit_rl.data.RolloutData
  init_args:
    workers: 0

benchmark:
  every_steps: 25

trainer:
  accelerator: cpu
  max_steps: 120
