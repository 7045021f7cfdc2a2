"""Reading a workload from PostgreSQL's own log."""
