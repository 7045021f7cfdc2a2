"""The workload, the environment and its rewards."""
