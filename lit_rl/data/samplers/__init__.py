"""Which transitions make a batch."""
