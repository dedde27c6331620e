"""Listing and fetching the saved files of a claim, with no cluster."""
