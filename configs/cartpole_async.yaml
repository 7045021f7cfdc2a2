# An overlay for cartpole: a worker process fills the buffer while the learner trains.
data:
  init_args:
    workers: 1
    asynchronous: true
    steps_per_job: 8

weights:
  every_steps: 4
