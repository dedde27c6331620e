"""What happened to objects over time: the log, their versions and their deletions."""
