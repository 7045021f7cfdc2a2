"""From flags and config files to objects."""
