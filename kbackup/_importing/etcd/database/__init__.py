"""Reading keys and values from etcd's files, and from kine's."""
