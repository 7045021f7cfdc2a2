"""All that runs in a user's solve. It imports neither torch nor Numba."""
