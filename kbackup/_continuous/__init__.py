"""Continuous backup: following changes into a log, and undoing deletions from it."""
