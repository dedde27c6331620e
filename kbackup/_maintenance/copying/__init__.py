"""Copying backups to another store, as they are, in part, or under new keys."""
