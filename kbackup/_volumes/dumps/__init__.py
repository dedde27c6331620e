"""Dumping the databases in Pods, and loading the dumps."""
