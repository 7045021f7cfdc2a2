# An overlay for cartpole: each cluster of like transitions is drawn as often as any other.
data:
  init_args:
    sampler:
      class_path: lit_rl.data.ClusterSampler
      init_args:
        max_squared_distance: 10
        max_target_gap: 1
