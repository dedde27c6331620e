"""Where the API server keeps each object among etcd's keys."""

from typing import NamedTuple

from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._importing.etcd.database.keys import Keys
from kbackup._kube.identity import qualified
from kbackup._kube.types.builtin import builtin_catalog

SYSTEM_NAMESPACE = b"/namespaces/kube-system"

_RENAMED = {
    "services/specs": "services",
    "services/endpoints": "endpoints",
    "controllers": "replicationcontrollers",
    "minions": "nodes",
    "ingress": "ingresses",
    "podsecuritypolicy": "podsecuritypolicies",
}
_GROUPS = {type.resource: type.group for type in builtin_catalog()}
_MOST_PREFIXES = 10_000


class Place(NamedTuple):
    """The object that a key stands for. The group is "*" where the key does not tell it."""

    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    @property
    def type_id(self) -> str:
        return qualified(self.resource, self.group)


def place_of(path: str) -> Place:
    """Read a key without its prefix, such as `secrets/shop/db`. A malformed one has no name."""
    parts = path.split("/")
    if "." in parts[0] and parts[1:]:
        group, resource, rest = parts[0], parts[1], parts[2:]
    else:
        length = 2 if parts[0] == "services" else 1
        folder, rest = "/".join(parts[:length]), parts[length:]
        resource = _RENAMED.get(folder, folder)
        group = _GROUPS.get(resource, "*")
    namespace, name = ["", *rest][-2:] if len(rest) in (1, 2) else ("", "")
    return Place(group, resource, namespace, name)


def find_prefixes(keys: Keys) -> list[bytes]:
    """Return the prefix of each cluster in the database.

    Every cluster has a kube-system namespace.
    """
    found: list[bytes] = []
    for stored in keys.ending_with(SYSTEM_NAMESPACE):
        found.append(stored.key.removesuffix(SYSTEM_NAMESPACE))
        if len(found) == _MOST_PREFIXES:
            break
    # A ConfigMap kube-system in a namespace called "namespaces" has such a key too.
    return [
        prefix
        for prefix in found
        if not any(
            prefix.startswith(other + b"/") and _is_type(prefix[len(other) + 1 :])
            for other in found
        )
    ]


def _is_type(path: bytes) -> bool:
    return place_of(path.decode(errors="replace") + "/namespaces/x").group != "*"


def choose_prefix(found: list[bytes], wanted: str | None, where: str) -> bytes:
    listed = some_of((prefix.decode(errors="replace") or "/" for prefix in found), 20)
    if not found:
        raise UsageError(
            f"{where} holds no Kubernetes cluster: it has no kube-system namespace. "
            "It may be another program's database, or that of a cluster's Events."
        )
    if wanted is None and len(found) > 1:
        raise UsageError(f"{where} holds several clusters. Choose with --key-prefix: {listed}.")
    chosen = found[0] if wanted is None else f"/{wanted.strip('/')}".rstrip("/").encode()
    if chosen not in found:
        raise UsageError(f"{where} has no cluster under {wanted!r}, but under: {listed}.")
    return chosen
