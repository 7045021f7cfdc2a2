"""Batched tree search, for any game between two teams."""
