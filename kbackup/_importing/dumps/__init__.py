"""What is particular to the files that tools collect from a cluster."""
