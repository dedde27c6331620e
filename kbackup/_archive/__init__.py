"""The storage format of docs/format.md: writing, reading and looking after backups."""
