"""Running held-out cases, and turning the pairs into a verdict."""
