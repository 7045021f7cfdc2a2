"""The policy: in torch for training, and in NumPy for use."""
