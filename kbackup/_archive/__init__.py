"""The storage format of docs/reference/format.md: writing, reading and looking after backups."""
