"""Looking after a store: retention, deletion and verification."""
