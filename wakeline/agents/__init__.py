"""The agent loop with its state, drivers and journal."""
