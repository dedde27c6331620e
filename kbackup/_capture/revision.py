"""Choosing one revision at which to list every type.

Kubernetes does not promise that types share a revision counter. A type in a second etcd answers a
pinned list with 200 and the objects of quite another moment. So a type is pinned only if its own
current revision lies between two readings of a reference type, taken before and after.
"""

from dataclasses import dataclass, field
from itertools import chain

from kbackup._base.threads import map_each
from kbackup._capture.related import related_rounds
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision
from kbackup._kube.identity import ResourceType

# Nobody moves these to an etcd of their own, and a tenant may list the first.
REFERENCE_TYPES = ("serviceaccounts", "namespaces")


@dataclass(frozen=True)
class Pin:
    """A revision, and the types that can be listed at it. The default pins nothing."""

    revision: str = ""
    types: frozenset[str] = field(default_factory=frozenset)

    def of(self, type: ResourceType) -> str:
        return self.revision if type.id in self.types else ""


def choose_pin(scope: Scope) -> Pin:
    """Take the present revision, for the types of the scope that share its counter."""
    types = list({type.id: type for type in chain(scope.types, *related_rounds(scope))}.values())
    usual = filter(None, map(scope.catalog.by_id, REFERENCE_TYPES))
    readings = ((type, _revision(scope, type)) for type in (*usual, *types))
    reference, before = next((pair for pair in readings if pair[1] is not None), (None, None))
    if reference is None or before is None:
        return Pin()
    own = map_each(lambda type: _revision(scope, type), types, scope.client.concurrency)
    after = _revision(scope, reference)
    if after is None:
        return Pin()
    sharing = (
        type.id
        for type, revision in zip(types, own, strict=True)
        if revision is not None and before <= revision <= after
    )
    return Pin(str(after), frozenset(sharing))


def _revision(scope: Scope, type: ResourceType) -> int | None:
    places = [""]
    if type.namespaced:
        # One namespace is far cheaper for etcd to count than all of them.
        wanted = scope.wanted_namespaces
        places = [*wanted[:1], "", *wanted[1:3]]
    for namespace in places:
        try:
            revision = current_revision(scope.client.transport, type, namespace)
        except ApiError as error:
            if error.status != 403:
                break
        else:
            return int(revision) if revision.isdecimal() else None
    return None
