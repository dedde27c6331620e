"""Facts about Kubernetes: identities, types, manifests, selectors and patches. No I/O."""
