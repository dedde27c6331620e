"""Reading the selected objects out of a cluster."""
