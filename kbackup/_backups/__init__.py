"""Finding and opening backups."""
