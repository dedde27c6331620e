"""Choosing one revision at which to list every type.

Kubernetes does not promise that types share a revision counter. A type in a second etcd answers a
pinned list with 200 and the objects of quite another moment. So a type is pinned only if its own
current revision lies between two readings of a reference type, taken before and after.
Another counter can lie there by chance, so where that would matter the type is read once more.
Only types that are compiled into the server can be moved, so one custom resource stands for all.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from kbackup._base.threads import in_background, map_each
from kbackup._capture.related import related_rounds
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision
from kbackup._kube.identity import ResourceType, is_builtin_group
from kbackup._kube.manifests import dig
from kbackup._kube.references import RARELY_SHARED_KINDS
from kbackup._kube.types.constants import API_SERVICES

# Nobody moves these to an etcd of their own, and a tenant may list the first.
REFERENCE_TYPES = ("serviceaccounts", "namespaces")
# The API server gives this label to the APIServices that it keeps for CRDs.
_FOR_CRDS = "kube-aggregator.kubernetes.io/automanaged=true"
# Up to so many types are asked themselves, which takes no longer than finding out who serves them.
_FEW_TYPES = 16


@dataclass(frozen=True)
class Pin:
    """A revision, and the types that can be listed at it. The default pins nothing."""

    revision: str = ""
    types: frozenset[str] = field(default_factory=frozenset)

    def of(self, type: ResourceType) -> str:
        return self.revision if type.id in self.types else ""


@dataclass(frozen=True)
class Counter:
    """One revision counter: where it stands, and which types were found to share it."""

    reference: ResourceType
    revision: int
    sharing: frozenset[str]
    refused: Mapping[str, ApiError]
    """The types whose own revision could not be read."""


def choose_pin(scope: Scope) -> Pin:
    """Take the present revision, for the types of the scope that share its counter."""
    # The rare kinds are fetched by name, and each such object tells its own revision.
    related = chain(*related_rounds(scope))
    usual = (type for type in related if type.qualified_kind not in RARELY_SHARED_KINDS)
    counter = read_counter(scope, chain(scope.types, usual))
    return Pin(str(counter.revision), counter.sharing) if counter else Pin()


def read_counter(
    scope: Scope, types: Iterable[ResourceType], reference: ResourceType | None = None
) -> Counter | None:
    """Find which of the types share a reference type's counter, by default the main one."""
    distinct = list({type.id: type for type in types}.values())
    finding = in_background(lambda: _served_by_crds(scope, distinct))
    usual = filter(None, map(scope.catalog.by_id, REFERENCE_TYPES))
    candidates = [reference] if reference else [*usual, *distinct]
    readings = ((type, list_revision(scope, type)) for type in candidates)
    reference, before = next((pair for pair in readings if isinstance(pair[1], int)), (None, None))
    if reference is None or not isinstance(before, int):
        return None
    custom = finding()
    own, after = _readings(scope, distinct, custom, reference)
    if after is None:
        return None
    sharing = _between(own, before, after)
    # If the reference did not move, a type that stood at `before` is of that moment anyway.
    if after > before:
        again, later = _readings(scope, [t for t in distinct if t.id in sharing], custom, reference)
        if later is None:
            return None
        sharing, own = _between(again, after, later), own | again
    refused = {id: each for id, each in own.items() if isinstance(each, ApiError)}
    return Counter(reference, after, sharing, refused)


def _readings(
    scope: Scope, types: list[ResourceType], custom: set[str], reference: ResourceType
) -> tuple[dict[str, int | ApiError | None], int | None]:
    """Return each type's own revision, and then the reference's."""

    def read(some: list[ResourceType]) -> dict[str, int | ApiError | None]:
        found = map_each(lambda type: list_revision(scope, type), some, scope.small_lists_at_once)
        return dict(zip((type.id for type in some), found, strict=True))

    alike = [type for type in types if type.id in custom]
    own = read([*alike[:1], *(type for type in types if type.id not in custom)])
    if alike and isinstance(shared := own[alike[0].id], int):
        own |= {type.id: shared for type in alike}
    else:
        own |= read(alike[1:])
    after = list_revision(scope, reference)
    return own, after if isinstance(after, int) else None


def _served_by_crds(scope: Scope, types: list[ResourceType]) -> set[str]:
    """Return the ids of the types that are known to come from CRDs, and not from another server."""
    added = [type for type in types if not is_builtin_group(type.group)]
    if len(added) <= _FEW_TYPES:
        return set()
    try:
        services = scope.client.all(API_SERVICES, labelSelector=_FOR_CRDS)
    except ApiError:
        return set()
    local = {each["metadata"]["name"] for each in services if not dig(each, "spec", "service")}
    return {type.id for type in added if f"{type.version}.{type.group}" in local}


def _between(own: Mapping[str, object], low: int, high: int) -> frozenset[str]:
    return frozenset(id for id, at in own.items() if isinstance(at, int) and low <= at <= high)


def list_revision(scope: Scope, type: ResourceType, at: str = "") -> int | ApiError | None:
    """Return the revision of a list of the type, or the refusal, or None if it is no number."""
    places, refusal = [""], None
    if type.namespaced:
        # One namespace is far cheaper for etcd to count than all of them.
        wanted = scope.wanted_namespaces
        places = [*wanted[:1], "", *wanted[1:3]]
    for namespace in places:
        try:
            revision = current_revision(scope.client.transport, type, namespace, at)
        except ApiError as error:
            refusal = error
            if error.status != 403:
                break
        else:
            return int(revision) if revision.isdecimal() else None
    return refusal
