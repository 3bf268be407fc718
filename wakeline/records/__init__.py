"""What is stored, as plain data."""
