# Overlay: the root's cuts alone, from untrained weights. The policy changes no parameter of SCIP's.
#   --config cutsel --config cutsel_cuts_only
task:
  init_args:
    components: [cuts]
    fixed_settings:
      [no_cuts, root_rounds_1, root_rounds_5, stop_after_1, stop_after_3, stop_after_5,
       stop_after_10, efficacy_0.05, efficacy_0.2, violation_0.2, random_0.2]

model:
  init_args:
    policy:
      init_args:
        high_level: schedule
    low_lr: 0.001
    low_batch_size: null
    lr_half_life_batches: 100
    high_entropy_bonus: 0.25
    entropy_half_life_batches: 50

data:
  init_args:
    cap: null

benchmark:
  every_steps: 60

trainer:
  max_time: "00:00:04:00"
