# Overlay: the run whose selector.npz is the shipped policy, on every kind of generator.
#   --config cutsel --config cutsel_shipped
task:
  init_args:
    instances: assorted
    split_seed: 1000 # so that no other run tests on these instances
    measure: time
    train_cases: 2600
    validation_cases: 26
    test_cases: 26
    train_time_limit_s: 2.5
    validation_time_limit_s: 10
    test_time_limit_s: 10
    fallback: false
    blind_share: 0.5
    frozen_groups: [stalling, parallel_cuts] # a user's own run learns these from stock
    # No `cuts`: a stop learned on one kind of model can ruin another that looks like it.
    components: [settings, escalation]

model:
  init_args:
    policy:
      init_args:
        pretrained: false
    lr_half_life_batches: 350
    high_entropy_bonus: 0.06
    entropy_half_life_batches: 300

data:
  init_args:
    cap: 5 # so that the larger instances count, and a choice that ruins one pays for it

benchmark:
  every_steps: 100000
  times: 1

trainer:
  max_time: "00:00:15:00"
