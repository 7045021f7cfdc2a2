# An overlay on the `game` config, for a very small game. See docs/game_tutorial.md.
task:
  init_args:
    game: tic_tac_toe:TicTacToe

model:
  init_args:
    policy:
      init_args:
        channels: null # an MLP is enough for nine cells
        widths: [128]
        blocks: 1

trainer:
  max_steps: 2000
