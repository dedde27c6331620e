"""The rights that volume data, dumps and hooks need, beside those of a backup."""

from typing import NamedTuple

from kbackup._kube.manifests import Manifest

_SNAPSHOTS = "snapshot.storage.k8s.io"


class Rights(NamedTuple):
    """RBAC rules for each namespace that is backed up, and for the cluster."""

    inside: list[Manifest]
    outside: list[Manifest]


def volume_rights(method: str | None, runs_commands: bool) -> Rights:
    inside, outside = [], []
    if method:
        inside += [_rule("", "persistentvolumeclaims", "get"), _rule("", "pods", "list")]
        outside.append(_rule("", "persistentvolumes", "get"))
    if method == "files":
        inside += [
            _rule("batch", "jobs", "create", "patch", "delete", "get"),
            # Admission is asked about the mover by a dry run of its Pod.
            _rule("", "pods", "create"),
            _rule("", "pods/log", "get"),
            _rule("", "secrets", "create", "get", "list", "patch"),  # To renew credentials.
            _rule("", "limitranges", "list"),
            _rule("", "resourcequotas", "list"),
            _rule("", "events", "list"),
        ]
        outside.append(_rule("", "nodes", "list"))  # To place the mover of a hostPath volume.
    if method == "snapshots":
        inside.append(_rule(_SNAPSHOTS, "volumesnapshots", "create", "get", "delete"))
        outside += [
            _rule(_SNAPSHOTS, "volumesnapshotclasses", "list"),
            _rule(_SNAPSHOTS, "volumesnapshotcontents", "get", "patch", "delete"),
        ]
    if runs_commands:
        inside += [_rule("", "pods", "list"), _rule("", "pods/exec", "get", "create")]
    return Rights(inside, outside)


def _rule(group: str, resource: str, *verbs: str) -> Manifest:
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}
