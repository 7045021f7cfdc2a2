"""Building a plan, one join at a time."""
