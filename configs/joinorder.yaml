# Join ordering in PostgreSQL, on a generated film database. See docs/joinorder.md.
# Your own database: --task.dsn="host=... dbname=..." --task.queries=LOG (or a folder of SQL)
# Your own files, in a private server: --task.load=DIR
seed_everything: 0

task:
  class_path: lit_rl.tasks.joinorder.JoinOrdering
  init_args:
    dsn: null
    queries: null
    load: null
    forcing: rewrite # or hints, where the server has pg_hint_plan
    estimate_frames: 3000 # rewards come from executed time after these

model:
  class_path: lit_rl.algorithms.DQN
  init_args:
    policy:
      class_path: lit_rl.policies.joins.JoinPolicy
    gamma: 1.0
    double: true
    lr: 0.001
    final_lr: 0.00005
    lr_decay_frames: 25000
    weight_decay: 0.01
    max_grad_norm: 10

data:
  class_path: lit_rl.data.ReplayData
  init_args:
    workers: 2
    asynchronous: true
    batch_size: 128
    samples_per_frame: 20
    steps_per_job: 16
    warmup_frames: 500
    capacity: 60000
    batches_per_epoch: 20

target:
  every_steps: 50
weights:
  every_steps: 20
epsilon:
  schedule: epoch
  factor: 0.95
  end: 0.1
benchmark:
  every_steps: 500

trainer:
  max_time: "00:00:06:00"
  accelerator: cpu
  log_every_n_steps: 10
