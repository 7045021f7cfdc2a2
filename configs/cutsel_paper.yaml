# Overlay: HEM as published (Wang et al., ICLR 2023), in the paper's SCIP setting.
#   --config cutsel --config cutsel_paper
# The baseline is then SCIP's selector in this setting, which can be far slower than stock SCIP.
task:
  init_args:
    components: [cuts]
    instances: paper_set_cover
    rounds: 1
    measure: time
    validation_time_limit_s: 300
    test_time_limit_s: 300
    fixed_settings: [efficacy_0.2, violation_0.2, random_0.2]
    parameters:
      separating/maxroundsroot: 1
      separating/maxrounds: 0
      separating/maxcutsroot: 10000
      separating/maxcuts: 10000
      presolving/maxrestarts: 0
      estimation/restarts/restartpolicy: "n"
      randomization/permutevars: true

model:
  init_args:
    policy:
      init_args:
        high_level: share
        width: 128
        efficacy_prior: 0
    baseline: moving_average
    high_lr: 0.0005
    high_every_batches: 2
    high_batch_size: 16
    high_entropy_bonus: 0
    low_lr: 0.0001
    low_batch_size: null
    lr_half_life_batches: 85 # the same as × 0.96 every 5

data:
  init_args:
    cases_per_batch: 16
    samples: 1
    cap: null

benchmark:
  every_steps: 60

trainer:
  max_time: "00:00:45:00"
