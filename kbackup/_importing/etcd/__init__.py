"""Reading Kubernetes objects out of an etcd snapshot, an etcd data folder or k3s's SQLite file."""
