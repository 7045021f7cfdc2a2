"""Baselines, the measuring of one query, and the verdict."""
