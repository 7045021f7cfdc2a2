# An overlay for atari: the published scale of Actor-Sharer-Learner (arXiv:2305.04180).
# It wants a GPU and about 16 cores. The buffer takes 7.1 GB, on the GPU if it fits there.
task:
  init_args:
    envs_per_worker: 128
    env_kwargs:
      num_threads: 12

model:
  init_args:
    policy:
      init_args:
        convolutions: null # the Nature CNN
        widths: [512]
        motion_gain: 0
        layer_norm: false
        dueling: false
    n_step: 1
    double: true
    loss: squared
    lr: 0.0000625
    final_lr: 0.0000208
    lr_decay_frames: 15000000
    adam_eps: 0.00015
    max_grad_norm: 40

data:
  init_args:
    devices: [cuda]
    batch_size: 32
    samples_per_frame: 8
    steps_per_job: 5
    warmup_frames: 150000
    max_frames: 50000000
    capacity: 1000000
    sampler: null

target:
  every_steps: 2000
epsilon:
  spread: true
  end: 0.032
  decay_frames: 650000 # the warm-up and 500,000 more
weights:
  every_steps: 50
benchmark:
  every_steps: 5000
  workers: 3
  at_once: 3

trainer:
  accelerator: gpu
  max_time: null
