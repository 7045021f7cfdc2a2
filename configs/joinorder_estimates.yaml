# An overlay for joinorder that executes nothing: it learns from EXPLAIN's estimates alone.
task:
  init_args:
    executes: false
    forcing: order # PostgreSQL overrates a loop forced by LATERAL, so its estimates would mislead
