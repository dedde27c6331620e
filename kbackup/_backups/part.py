"""Choosing the part of a backup that filters select, as a backup with them would have."""

import logging
from typing import NamedTuple

from kbackup._archive.objects import IndexedObjects
from kbackup._archive.records import Details
from kbackup._base.errors import NotFoundError
from kbackup._capture.related import ROUNDS, Needs
from kbackup._capture.scope import is_left_out_with_secrets
from kbackup._kube.controllers import REVISION
from kbackup._kube.identity import Entry
from kbackup._model.filters import Filters
from kbackup._model.ownership import owned_by_selected
from kbackup._model.selection import Selection
from kbackup._model.unmatched import unmatched_warnings

log = logging.getLogger("kbackup")


class Excerpt(NamedTuple):
    """The objects of a copy or an import, and its description."""

    entries: list[Entry]
    details: Details


def part_of(objects: IndexedObjects, filters: Filters) -> Excerpt:
    """Select objects with those that they own or need, and tell nothing of the rest."""
    details = objects.details.model_copy(update={"volumes": objects.volumes or None})
    if filters == Filters():
        return Excerpt(list(objects.all_entries()), details)
    selection = objects.selection(filters)
    entries = [
        entry
        for entry in objects.select(selection)
        if not is_left_out_with_secrets(entry.key, selection)
    ]
    if not entries:
        raise NotFoundError(selection.why_empty())
    owned = owned_by_selected(objects, selection)
    entries += (entry for entry in owned if not is_left_out_with_secrets(entry.key, selection))
    needs = Needs()
    entries += _needed(objects, selection, entries, needs)
    for warning in unmatched_warnings(objects, selection, entries):
        log.warning("%s", warning)
    entries.sort(key=lambda entry: entry.type.id)
    keys = {entry.key for entry in entries}
    wanted = {type.id for type in objects.catalog if needs.any_of(type.qualified_kind)}
    joined, is_exact = _joined(objects, selection)
    changes = {
        "filters": joined,
        "exhaustive": details.exhaustive and is_exact,
        "gaps": tuple(
            gap
            for gap in details.gaps
            if selection.touches(gap) or (gap.type_id in wanted and not gap.namespace)
        ),
        "warnings": (),
        "volumes": tuple(each for each in objects.volumes if each.key in keys) or None,
        "dumps": tuple(d for d in details.dumps or () if keys & {d.key, d.pod_key}) or None,
    }
    return Excerpt(entries, details.model_copy(update=changes))


def _needed(
    objects: IndexedObjects, selection: Selection, selected: list[Entry], needs: Needs
) -> list[Entry]:
    for entry, body in objects.read(selected):
        needs.note(entry, body)
    found, keys = [], {entry.key for entry in selected}
    for kinds in ((REVISION,), *ROUNDS):
        for type in filter(None, map(objects.catalog.named, kinds)):
            if selection.may_add(type) and needs.any_of(type.qualified_kind):
                unselected = (entry for entry in objects.entries(type) if entry.key not in keys)
                others = (entry for entry in unselected if not selection.excludes(entry.key))
                found += [entry for entry, _ in needs.take_from(objects.read(others))]
    return found


def _joined(objects: IndexedObjects, narrower: Selection) -> tuple[Filters, bool]:
    """Return filters for both selections, and whether they select nothing that either left out.

    If they may, `--prune` must not take a missing object for one that did not exist.
    """
    wider = objects.own_selection
    first, second = (each.filters.model_dump(exclude_defaults=True) for each in (wider, narrower))
    fields = first | second
    for name in (
        {"exclude_namespaces", "exclude_kinds", "exclude_names"} & first.keys() & second.keys()
    ):
        fields[name] = first[name] = (*first[name], *second[name])
    if "namespaces" in first and "namespaces" in second:
        both = (
            n for n in objects.namespaces if all(s.wants_namespace(n) for s in (wider, narrower))
        )
        if names := tuple(both):
            fields["namespaces"] = first["namespaces"] = names
    joined = Selection(Filters(**fields), objects.catalog, objects.namespaces, lenient=True)
    types = filter(joined.wants_type, objects.catalog)
    is_within = all(wider.wants_type(type) and narrower.wants_type(type) for type in types)
    return joined.filters, is_within and first.items() <= fields.items()
