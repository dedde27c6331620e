"""Reading objects from Velero archives and from manifests."""
