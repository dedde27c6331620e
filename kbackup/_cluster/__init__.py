"""Talking to an API server: credentials, transport, discovery and lists."""
