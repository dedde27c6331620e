"""Reading the target while planning."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from kbackup._base.threads import map_each, stream_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.listing import Unread, list_where_allowed
from kbackup._cluster.lists import FEW, MOST_PARALLEL_LISTS, pages
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, kind_of
from kbackup._restore.types import Candidate, Decision, Unreadable

Live = bytes | Unreadable | None
"""The live object, the reason why it could not be read, or None if there is none."""
Pairs = list[tuple[Candidate, Live]]
_ByName = dict[tuple[str, str], list[Candidate]]
"""Candidates by namespace and name in the target."""

# Up to this many objects of one type and namespace are read by name.
_FEW_OBJECTS = 3
_CHUNKS_AT_ONCE = 8
# A lookup keeps what it lists, so it reads these by name however many are asked for.
_LARGE = ("secrets", "configmaps")


class Others(Protocol):
    """Receives the listed objects that match no candidate."""

    def consider(self, entry: Entry, raw: bytes) -> None: ...
    def note_listed(self, type: ResourceType, namespace: str) -> None: ...


def read_live(
    client: Client,
    candidates: Iterable[Candidate],
    absent_namespaces: Collection[str],
    others: Others | None = None,
) -> Iterator[Pairs]:
    """Pair each candidate with the live object that has its name, a page at a time."""
    absent: dict[str, list[Candidate]] = defaultdict(list)
    by_type: dict[ResourceType, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        if candidate.unserved or candidate.key.namespace in absent_namespaces:
            absent[candidate.entry.chunk].append(candidate)
        else:
            by_type[candidate.type].append(candidate)
    chunks = list(absent)
    for start in range(0, len(chunks), _CHUNKS_AT_ONCE):
        some = chunks[start : start + _CHUNKS_AT_ONCE]
        yield [(candidate, None) for chunk in some for candidate in absent.pop(chunk)]
    jobs: list[list[Candidate]] = []
    for of_type in by_type.values():
        by_namespace = _by_namespace(of_type)
        jobs += [of_type] if len(by_namespace) > FEW else by_namespace.values()
    jobs.sort(key=lambda job: -len(job))
    workers = min(client.concurrency, MOST_PARALLEL_LISTS)
    yield from stream_each(lambda job: _list(client, job, others), jobs, workers)


def read_one(client: Client, candidate: Candidate) -> Live:
    try:
        return client.get_raw(candidate.type, candidate.key.namespace, candidate.key.name)
    except ApiError as error:
        return _unreadable(error)


def _by_namespace(candidates: list[Candidate]) -> dict[str, list[Candidate]]:
    parts = defaultdict(list)
    for candidate in candidates:
        parts[candidate.key.namespace].append(candidate)
    return parts


def _list(client: Client, candidates: list[Candidate], others: Others | None) -> Iterator[Pairs]:
    """List one type. Where that is forbidden, read its objects by name."""
    if len(candidates) <= _FEW_OBJECTS:
        yield from ([(candidate, read_one(client, candidate))] for candidate in candidates)
        return
    type = candidates[0].type
    unseen: _ByName = defaultdict(list)
    for candidate in candidates:
        unseen[candidate.key.namespace, candidate.key.name].append(candidate)
    problems: dict[str, Unreadable] = {}
    for part in list_where_allowed(client, type, list(_by_namespace(candidates))):
        if isinstance(part, Unread):
            problems[part.namespace] = _unreadable(part.error)
            continue
        pairs: Pairs = []
        for entry, raw in part.page.objects:
            if met := unseen.pop((entry.namespace, entry.name), None):
                pairs += [(candidate, raw) for candidate in met]
            elif others:
                others.consider(entry, raw)
        if others and not part.page.next:
            others.note_listed(type, part.namespace)
        yield pairs
    rest: Pairs = []
    for candidate in (candidate for alike in unseen.values() for candidate in alike):
        problem = problems.get(candidate.key.namespace)
        if problem and problem.forbidden:
            yield [(candidate, read_one(client, candidate))]
        else:
            rest.append((candidate, problem))
    yield rest


def _unreadable(error: ApiError) -> Unreadable:
    return Unreadable(
        f"HTTP {error.status}" if error.status >= 300 else str(error), error.status == 403
    )


def owners_going(decisions: Collection[Decision], live: "LiveLookup", workers: int) -> set[str]:
    """Return the UIDs of the live objects' owners that are gone, or will go by themselves."""
    staying = {decision.live_uid for decision in decisions}
    owners = {pair for d in decisions for pair in d.live_owners if pair[1] not in staying}
    going = map_each(lambda pair: live.is_going(*pair), owners, workers)
    return {uid for (_, uid), is_going in zip(owners, going, strict=True) if is_going}


class LiveLookup:
    """Finds objects in the target. It caches them, so that rules decide the same when applying."""

    def __init__(self, client: Client, catalog: Catalog) -> None:
        self.catalog = catalog
        self._client = client
        self._objects: dict[Key, bytes | None] = {}
        self._lists: dict[tuple[str, str], dict[str, bytes] | None] = {}
        self._forbidden: set[Key] = set()
        self._reads: Counter[tuple[str, str]] = Counter()
        self.missing_namespaces: set[str] = set()
        """The namespaces that are known not to exist, so that nothing in them is asked for."""
        self._lock = threading.Lock()

    def get(self, key: Key) -> Manifest | None:
        type = self.catalog.by_kind(key.group, key.kind)
        if type is None or not key.name:
            return None
        if key not in self._objects:
            self._objects[key] = self._read(type, key)
        raw = self._objects[key]
        return None if raw is None else decode(raw)

    def all(self, kind: str, namespace: str) -> list[Manifest]:
        type = self.catalog.named(kind)
        listed = type and self._list(type, namespace if type.namespaced else "")
        return [decode(raw) for raw in (listed or {}).values()]

    def is_forbidden(self, key: Key) -> bool:
        """Return whether the caller may not read the object, so that it may exist unseen."""
        return self.get(key) is None and key in self._forbidden

    def may_list(self, kind: str, namespace: str) -> bool:
        """Return whether `all` gives every object of the kind."""
        type = self.catalog.named(kind)
        return type is None or self._list(type, namespace if type.namespaced else "") is not None

    def is_going(self, key: Key, uid: str, seen: tuple[str, ...] = ()) -> bool:
        """Return whether the object with this UID is known to be gone or going.

        It may go by itself, or with its owners.
        """
        type = self.catalog.by_kind(key.group, key.kind)
        if type is None or uid in seen or (type.namespaced and not key.namespace):
            return False
        key = key if type.namespaced else key._replace(namespace="")
        try:
            metadata = (self.get(key) or {}).get("metadata", {})
        except ApiError:
            return False
        if metadata.get("uid") != uid or metadata.get("deletionTimestamp"):
            return key not in self._forbidden
        owners = metadata.get("ownerReferences") or ()
        return bool(owners) and all(
            self.is_going(
                Key.of(kind_of(each), each["name"], key.namespace), each["uid"], (*seen, uid)
            )
            for each in owners
        )

    def _read(self, type: ResourceType, key: Key) -> bytes | None:
        if key.namespace in self.missing_namespaces:
            return None
        self._reads[type.id, key.namespace] += 1
        may_list = not type.namespaced or (key.namespace and type.id not in _LARGE)
        many = may_list and self._reads[type.id, key.namespace] > _FEW_OBJECTS
        if many and (listed := self._list(type, key.namespace * type.namespaced)) is not None:
            return listed.get(key.name)
        try:
            return self._client.get_raw(type, key.namespace, key.name)
        except ApiError as error:
            if error.status != 403:
                raise
            self._forbidden.add(key)
            return None

    def _list(self, type: ResourceType, namespace: str) -> dict[str, bytes] | None:
        """Return a type's objects by name, or None if listing is forbidden.

        The namespace "*" means all, and then the keys are "namespace/name".
        """
        if namespace in self.missing_namespaces:
            return {}
        with self._lock:
            if (type.id, namespace) not in self._lists:
                try:
                    listed = pages(self._client.transport, type, namespace.strip("*"))
                    found = {
                        f"{entry.namespace}/{entry.name}" if namespace == "*" else entry.name: raw
                        for page in listed
                        for entry, raw in page.objects
                    }
                except ApiError as error:
                    if error.status != 403:
                        raise
                    found = None
                self._lists[type.id, namespace] = found
            return self._lists[type.id, namespace]
