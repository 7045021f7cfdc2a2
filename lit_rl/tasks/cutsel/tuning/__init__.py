"""The race of fixed settings, and the choice of what to deploy."""
