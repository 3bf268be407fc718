"""What runs turns in a server."""
