"""What to check next."""
