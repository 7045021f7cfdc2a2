# Overlay: the run that gives the shipped policy its search, beneath the shipped settings.
#   --config cutsel --config cutsel_shipped_search
task:
  init_args:
    instances: assorted
    scale: 5 # so that hardly any is finished by the deadline
    split_seed: 1000 # so that no other run tests on these instances
    deadline_s: 4
    train_time_limit_s: 4
    train_cases: 260
    validation_cases: 2
    test_cases: 2
    fixed_settings: [no_cuts]
    fallback: false
    blind_share: 0.75

model:
  init_args:
    high_lr: 1.0e-9 # only the search is taken from this run
    low_lr: 0.002
    lr_half_life_batches: 25

data:
  init_args:
    cases_per_batch: 4
    samples: 2

benchmark:
  every_steps: 100000
  times: 1

trainer:
  max_time: "00:00:12:00"
