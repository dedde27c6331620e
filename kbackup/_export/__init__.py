"""Exporting objects as a folder of manifests."""
