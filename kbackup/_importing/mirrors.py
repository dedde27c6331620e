"""Leaving out the second copy of an object that its cluster served under two names."""

from collections.abc import Iterable, Iterator, Sequence

from kbackup._base.errors import UsageError
from kbackup._importing.documents import FoundObject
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


def refuse_differing_mirrors(objects: Sequence[tuple[Entry, FoundObject]]) -> None:
    """Refuse a mirror that is no copy of its original: it has neither its UID nor its content."""
    originals = {
        (entry.type.id, entry.namespace, entry.name): found
        for entry, found in objects
        if entry.type.id in _ORIGINALS
    }
    for entry, mirror in objects:
        original = originals.get((MIRRORS.get(entry.type.id, ""), entry.namespace, entry.name))
        if original is None:
            continue
        first, second = (e.manifest | {"apiVersion": "", "kind": ""} for e in (mirror, original))
        uid = mirror.manifest["metadata"].get("uid")
        if first != second and not (uid and uid == original.manifest["metadata"].get("uid")):
            raise UsageError(
                f"{entry.key} is defined twice, and differently, under two API groups: "
                f"in {mirror.where}, and in {original.where}."
            )
