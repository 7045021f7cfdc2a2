"""What validation settles, and what the user is told."""
