"""What runs inside a user's application."""
