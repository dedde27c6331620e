"""The log of a continuous backup: a base, and numbered segments of changes."""
