"""The off-policy DataModule."""
