"""The replay buffer, behind TorchRL's interfaces."""
