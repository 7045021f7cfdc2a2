"""Plain torch networks."""
