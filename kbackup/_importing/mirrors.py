"""Leaving out the second copy of an object that its cluster served under two names."""

from collections.abc import Iterable, Iterator

from kbackup._kube.catalog import MIRRORS
from kbackup._kube.identity import Entry

_ORIGINALS = frozenset(MIRRORS.values())


def without_mirrors(objects: Iterable[tuple[Entry, bytes]]) -> Iterator[tuple[Entry, bytes]]:
    """Yield the objects, but a mirror only if its original is not among them."""
    originals, mirrors = set(), []
    for entry, body in objects:
        if entry.type.id in MIRRORS:
            mirrors.append((entry, body))
            continue
        if entry.type.id in _ORIGINALS:
            originals.add((entry.type.id, entry.namespace, entry.name))
        yield entry, body
    for entry, body in mirrors:
        if (MIRRORS[entry.type.id], entry.namespace, entry.name) not in originals:
            yield entry, body
