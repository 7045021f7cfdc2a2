# Overlay: the pointer alone, picking cuts in the first round until it picks an end token.
#   --config cutsel --config cutsel_end_token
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
        share: null

data:
  init_args:
    cap: null
