"""The kinds that Kubernetes moved out of its `extensions` group."""

OLD_GROUP = "extensions"
NEW_GROUPS = {
    "DaemonSet": "apps",
    "Deployment": "apps",
    "ReplicaSet": "apps",
    "Ingress": "networking.k8s.io",
    "NetworkPolicy": "networking.k8s.io",
    "PodSecurityPolicy": "policy",
}


def current_group(group: str, kind: str) -> str:
    """Return the group in which today's Kubernetes has a kind."""
    return NEW_GROUPS.get(kind, group) if group == OLD_GROUP else group
