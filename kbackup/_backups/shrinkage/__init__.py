"""Noticing that a backup lacks most of what an earlier one has."""
