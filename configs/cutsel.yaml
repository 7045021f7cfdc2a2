# SCIP's settings, their escalation and a search, on four generated families. See docs/cutsel.md.
# Your own problems: --task.instances=FOLDER. Every key, with its help: --help and --task.help.
seed_everything: 0

task:
  class_path: lit_rl.tasks.cutsel.CutSelection
  init_args:
    instances: mix # lot sizing, auctions, independent set and set cover
    # The search works only in a solve with a time limit, and the memory under `split_by: order`.
    components: [settings, escalation, search, memory]
    measure: auto # time, or the primal-dual integral if the baseline often hits a limit

model:
  class_path: lit_rl.algorithms.HierarchicalReinforce
  init_args:
    policy:
      class_path: lit_rl.policies.cuts.CutPolicy
      init_args:
        high_level: solver
    baseline: leave_one_out
    high_lr: 0.01
    low_lr: 0.006 # the low level is the search, for which one solve is a batch of decisions
    low_batch_size: 1
    lr_half_life_batches: 150
    # Rewards are minus log time, so a bonus of 0.1 keeps trying what is about 10% slower.
    high_entropy_bonus: 0.05
    entropy_half_life_batches: 100

data:
  class_path: lit_rl.data.RolloutData
  init_args:
    workers: null # two in training, and one for each core in the other phases
    cases_per_batch: 3
    samples: 4
    cap: 2.5

benchmark:
  every_steps: 500
  times: 4

trainer:
  accelerator: cpu # the networks are tiny, and the time goes to SCIP
  max_time: "00:00:05:00" # days:hours:minutes:seconds
