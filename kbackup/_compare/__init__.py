"""Comparing backups and clusters."""
