"""Rules for Kubernetes' own kinds. docs/restore.md has them as a table."""

from kbackup._rules.builtin import (
    access,
    cluster_made,
    create_only,
    default_classes,
    definitions,
    mappings,
    older_clusters,
    order,
    pods,
    reclaim,
    services,
    snapshots,
    stateful_claims,
    volumes,
    workloads,
)

MODULES = (
    cluster_made,
    older_clusters,
    mappings,
    order,
    access,
    default_classes,
    definitions,
    services,
    volumes,
    snapshots,
    reclaim,
    stateful_claims,
    pods,
    create_only,
    workloads,
)
