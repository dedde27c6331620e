"""A drill in temporary namespaces of a real cluster. `trial` has its steps."""
