"""Reading and writing YAML as Kubernetes does."""
