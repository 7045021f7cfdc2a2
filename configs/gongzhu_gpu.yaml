# An overlay on gongzhu.yaml, for a GPU: the network of arXiv 2102.07495, with its rate and batch.
model:
  init_args:
    policy:
      init_args:
        widths: [2048, 2048, 512]
        blocks: 10
    lr: 0.0004
    lr_decay_frames: 100000000

data:
  init_args:
    workers: 4
    devices: [cuda]
    batch_size: 128
    max_frames: 100000000

benchmark:
  every_steps: 100000
  workers: 4 # matches are played on the CPU

trainer:
  max_time: "00:10:00:00"
  accelerator: gpu
