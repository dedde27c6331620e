"""Deciding whether a backup shows that the object of an earlier export's file is gone."""

from typing import Any

import msgspec

from kbackup._base.errors import Error
from kbackup._kube.identity import Entry, ResourceType, split_api_version
from kbackup._kube.manifests import encode, index_items
from kbackup._kube.yaml.reading import read_documents
from kbackup._model.objects import ObjectSet
from kbackup._model.results import hides
from kbackup._model.selection import Selection


def why_kept(
    path: str, content: bytes, objects: ObjectSet, selection: Selection, is_safety_backup: bool
) -> str:
    """Say why to keep a file that this export did not write, or "" if its object is gone."""
    entry = _entry_in(path, content, objects)
    if entry is None:
        return "it no longer holds one manifest"
    if objects.find(entry.key) or not selection.owns(entry):
        return "the filters leave its object out"
    if any(hides(gap, entry.type, entry.namespace) for gap in objects.gaps):
        return "its object lies in a gap of the backup"
    if is_safety_backup or not _would_have_saved(objects, entry):
        return "the backup does not cover its object"
    return ""


def _would_have_saved(objects: ObjectSet, entry: Entry) -> bool:
    own = objects.own_selection
    if not own.owns(entry):
        return False
    # Only a type that a cluster was asked about has verbs. Leases are saved only when named.
    return not entry.type.verbs or entry.type.id == "namespaces" or own.collects(entry.type)


def _entry_in(path: str, content: bytes, objects: ObjectSet) -> Entry | None:
    """Index the file's object. Filters need its labels and exact name, which only the file has."""
    try:
        ((_, manifest),) = read_documents(content, path)
        return index_items(_type_of(path, manifest, objects), [encode(manifest)])[0][0]
    except (Error, msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _type_of(path: str, manifest: Any, objects: ObjectSet) -> ResourceType:
    group, version = split_api_version(manifest["apiVersion"])
    if served := objects.catalog.by_kind(group, manifest["kind"]):
        return served
    resource = path.split("/")[-2].partition(".")[0]
    return ResourceType(group, version, resource, manifest["kind"], path.startswith("namespaces/"))
