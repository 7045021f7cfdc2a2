"""The built-in workload: a generated film database, and queries on it."""
