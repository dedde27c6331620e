"""One module for each command. Its `run` returns the exit status, or None for success."""
