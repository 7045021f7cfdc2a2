# An overlay for atari: frames of a quarter the size, for games whose details are as coarse as Pong's.
task:
  init_args:
    # 210 x 160 divides evenly into these, which is quicker. Pong's sprites do not flicker.
    env_kwargs: {img_height: 42, img_width: 40, maxpool: false}

model:
  init_args:
    policy:
      init_args:
        convolutions: [[16, 4, 2], [16, 3, 2], [32, 3, 2]]
    final_lr: 0.00003
    lr_decay_frames: 1400000

data:
  init_args:
    samples_per_frame: 4

benchmark:
  every_steps: 15000
