"""Leaving out the second copy of an object that its cluster served under two names."""

from collections.abc import Iterable, Iterator, Sequence

from kbackup._base.errors import UsageError
from kbackup._importing.documents import FoundObject
from kbackup._kube.catalog import MIRRORS
from kbackup._kube.grants import rights_beyond, subjects
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import Manifest, dig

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
        if not _is_copy(mirror.manifest, original.manifest, entry.type.group):
            raise UsageError(
                f"{entry.key} is defined twice, and differently, under two API groups: "
                f"in {mirror.where}, and in {original.where}."
            )


def _is_copy(mirror: Manifest, original: Manifest, group: str) -> bool:
    uid = mirror["metadata"].get("uid")
    if uid and uid == original["metadata"].get("uid"):
        return True
    if group.endswith(".openshift.io"):  # Its mirrors have other fields, so only rights compare.
        return _granted(mirror) == _granted(original) and not rights_beyond(mirror, original)
    return mirror | {"apiVersion": "", "kind": ""} == original | {"apiVersion": "", "kind": ""}


def _granted(binding: Manifest) -> tuple[object, set[str]]:
    return dig(binding, "roleRef", "name"), {subject.name for subject in subjects(binding)}
