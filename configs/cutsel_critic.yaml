# Overlay: a learned critic as the baseline, and so one sample of each case.
#   --config cutsel --config cutsel_critic
model:
  init_args:
    baseline: critic

data:
  init_args:
    cases_per_batch: 12
    samples: 1
    cap: null # a critic compares across cases, which caps would make unequal
