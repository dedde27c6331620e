"""The keys that encrypt, open, sign and check what is stored. Nothing here reads a store."""
