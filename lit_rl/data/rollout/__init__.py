"""The on-policy DataModule."""
