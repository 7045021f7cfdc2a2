"""The commands behind `lit-rl`, one a module."""
