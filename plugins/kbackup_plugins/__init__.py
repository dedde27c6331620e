"""Stores and rule packs that ship with kbackup, and use only its public names."""
