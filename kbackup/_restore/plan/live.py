"""Meeting each saved object with the live one that has its name, a page at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from kbackup._base.threads import stream_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import MOST_PARALLEL_LISTS, pages
from kbackup._kube.identity import Entry, ResourceType

Live = bytes | ApiError | None
"""The live object, the reason why it could not be read, or None if there is none."""
Pairs = list[tuple[Entry, Live]]
Wanted = dict[tuple[str, str], Entry]
"""Saved objects by their namespace and name in the target."""

# Up to this many objects are read one by one, and up to this many namespaces listed one by one.
_FEW_OBJECTS = 3
_FEW_NAMESPACES = 8


def pair_with_live(
    client: Client, wanted: Mapping[ResourceType, Wanted], absent_namespaces: Collection[str]
) -> Iterator[Pairs]:
    jobs: list[tuple[ResourceType, str, Wanted]] = []
    for type, objects in wanted.items():
        by_namespace = _by_namespace(objects)
        for namespace in by_namespace.keys() & absent_namespaces:
            yield [(entry, None) for entry in by_namespace.pop(namespace).values()]
        if len(by_namespace) > _FEW_NAMESPACES:
            jobs.append(
                (type, "", {k: e for part in by_namespace.values() for k, e in part.items()})
            )
        else:
            jobs += [(type, namespace, part) for namespace, part in by_namespace.items()]
    jobs.sort(key=lambda job: -len(job[2]))
    workers = min(client.concurrency, MOST_PARALLEL_LISTS)
    yield from stream_each(lambda job: _look(client, *job), jobs, workers)


def _by_namespace(objects: Wanted) -> dict[str, Wanted]:
    parts: dict[str, Wanted] = defaultdict(dict)
    for place, entry in objects.items():
        parts[place[0]][place] = entry
    return parts


def _look(client: Client, type: ResourceType, namespace: str, unseen: Wanted) -> Iterator[Pairs]:
    if len(unseen) <= _FEW_OBJECTS:
        yield from _get_each(client, type, unseen)
        return
    try:
        for page in pages(client.transport, type, namespace, outlast_compaction=True):
            met = ((unseen.pop((e.namespace, e.name), None), raw) for e, raw in page.objects)
            yield [(entry, raw) for entry, raw in met if entry]
    except ApiError as refusal:
        if refusal.status != 403:
            yield [(entry, refusal) for entry in unseen.values()]
        elif type.namespaced and not namespace:
            for name, part in _by_namespace(unseen).items():
                yield from _look(client, type, name, part)
        else:
            yield from _get_each(client, type, unseen)
    else:
        yield [(entry, None) for entry in unseen.values()]


def _get_each(client: Client, type: ResourceType, wanted: Wanted) -> Iterator[Pairs]:
    for (namespace, name), entry in wanted.items():
        try:
            yield [(entry, client.get_raw(type, namespace, name))]
        except ApiError as refusal:
            yield [(entry, refusal)]
