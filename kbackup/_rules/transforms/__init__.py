"""The user's own changes to objects on their way into a cluster."""
