"""Where the API server keeps each object among etcd's keys."""

from typing import NamedTuple

from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._importing.etcd.database.keys import Keys, Stored
from kbackup._importing.etcd.database.protobuf import MalformedError
from kbackup._importing.etcd.values import head_of
from kbackup._kube.identity import qualified, split_api_version
from kbackup._kube.moved_kinds import current_group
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
_BUILTIN = builtin_catalog()
_GROUPS = {type.resource: type.group for type in _BUILTIN}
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

    A whole cluster has a kube-system namespace.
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


def infer_prefixes(keys: Keys) -> list[bytes]:
    """Return each prefix under which an object of a built-in kind has its usual key.

    It reads every value, so it is for clusters that lack kube-system.
    """
    found: dict[bytes, None] = {}
    for stored in keys:
        if (prefix := _prefix_of(stored)) is not None:
            found[prefix] = None
        if len(found) == _MOST_PREFIXES:
            break
    return list(found)


def _prefix_of(stored: Stored) -> bytes | None:
    try:
        head = head_of(stored.value)
    except MalformedError:
        return None
    group, _ = split_api_version(head.api_version)
    type = _BUILTIN.by_kind(current_group(group, head.kind), head.kind)
    parts = stored.key.split(b"/")
    # The longest path first, since a CRD's begins with its group.
    for at in range(max(1, len(parts) - 4), len(parts) - 1) if type else ():
        place = place_of(b"/".join(parts[at:]).decode(errors="replace"))
        if type and place == (type.group, type.resource, head.namespace, head.name):
            return b"/".join(parts[:at])
    return None


def _is_type(path: bytes) -> bool:
    return place_of(path.decode(errors="replace") + "/namespaces/x").group != "*"


def choose_prefix(keys: Keys, wanted: str | None, where: str) -> tuple[bytes, list[bytes]]:
    """Return the prefix of the cluster to import, and those of all clusters that were found."""
    found = find_prefixes(keys)
    chosen = None if wanted is None else f"/{wanted.strip('/')}".rstrip("/").encode()
    if not found or chosen not in (None, *found):
        found = list(dict.fromkeys([*found, *infer_prefixes(keys)]))
    if chosen is not None and chosen not in found and _has_objects(keys, chosen):
        found.append(chosen)
    listed = some_of((prefix.decode(errors="replace") or "/" for prefix in found), 20)
    if not found:
        raise UsageError(
            f"{where} holds no Kubernetes cluster: no key has an object of a built-in kind. It may "
            "be another program's database. If all its objects are encrypted, pass --key-prefix."
        )
    if chosen is None and len(found) > 1:
        raise UsageError(f"{where} holds several clusters. Choose with --key-prefix: {listed}.")
    if chosen is not None and chosen not in found:
        raise UsageError(f"{where} has no cluster under {wanted!r}, but under: {listed}.")
    return found[0] if chosen is None else chosen, found


def _has_objects(keys: Keys, prefix: bytes) -> bool:
    """Return whether a prefix has the keys of a built-in kind. Their values may be encrypted."""
    paths = (stored.key[len(prefix) + 1 :] for stored in keys.starting_with(prefix + b"/"))
    places = (place_of(path.decode(errors="replace")) for path in paths)
    return any(place.name and _BUILTIN.by_id(place.type_id) for place in places)
