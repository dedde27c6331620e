"""Comparing backups and clusters, and turning objects into clean manifests."""
