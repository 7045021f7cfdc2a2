"""What `sweep` is made of: its space, its stored study, and the process that runs trials."""
