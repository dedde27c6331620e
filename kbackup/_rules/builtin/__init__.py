"""Rules for Kubernetes' own kinds. docs/restore.md has them as a table."""

from kbackup._rules.builtin import (
    access,
    cluster_made,
    definitions,
    mappings,
    order,
    pods,
    services,
    volumes,
    workloads,
)

MODULES = (cluster_made, mappings, order, access, definitions, services, volumes, pods, workloads)
