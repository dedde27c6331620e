"""Rehearsing a restore. `run` does what every drill does, around one kind of `trial`."""
