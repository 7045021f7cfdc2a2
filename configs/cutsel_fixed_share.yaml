# Overlay: the pointer alone, keeping a fifth of the cuts of the first round.
#   --config cutsel --config cutsel_fixed_share
task:
  init_args:
    components: [cuts]
    rounds: 1

model:
  class_path: lit_rl.algorithms.Reinforce
  prior_init_args: discard
  init_args:
    policy:
      class_path: lit_rl.policies.cuts.CutPolicy
      init_args:
        high_level: none
        share: 0.2

data:
  init_args:
    cap: null
