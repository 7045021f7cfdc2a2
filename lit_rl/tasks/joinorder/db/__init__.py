"""Talking to PostgreSQL: the private server, sessions, the catalogue and EXPLAIN."""
