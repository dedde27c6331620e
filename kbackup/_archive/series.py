"""A series is the backups of one cluster with the same filters."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from kbackup._archive.envelope import digest
from kbackup._archive.records import Record
from kbackup._base.errors import UsageError
from kbackup._kube.catalog import Catalog
from kbackup._model.filters import Filters
from kbackup._model.results import Source

# Imports in format 1 have a digest of their path as their series, even if it named a stream.
_STREAMS = (
    "-",
    "/dev/stdin",
    *(f"{d}/{n}" for d in ("/dev/fd", "/proc/self/fd") for n in range(64)),
)
_STREAM_SERIES = frozenset(digest(path.encode())[:16] for path in _STREAMS)

DataOptions = Mapping[str, Any]
"""The options that say which data is saved beside the objects."""


class Lineage(NamedTuple):
    """The fields of a record that say which cluster and series it belongs to."""

    source: Source
    series: str
    cluster_name: str | None = None
    named_series: str | None = None
    watch: str | None = None

    @classmethod
    def of(cls, record: Record) -> "Lineage":
        return cls(*(getattr(record, name) for name in cls._fields))


class Earlier(NamedTuple):
    """A backup that another one of its series is compared with."""

    name: str
    objects: int | None
    """The number of objects, or None for a continuous backup."""
    is_just_before: bool
    """Whether this backup directly precedes the compared backup, or a recorded loss."""


def lineage_of(
    source: Source,
    name: str,
    filters: Filters,
    catalog: Catalog,
    data: DataOptions | None = None,
) -> Lineage:
    """Return the lineage of a new backup of a cluster, whose `name` may be empty."""
    series = series_of(source.id, filters, catalog, data)
    if not name:
        return Lineage(source, series)
    named_series = series_of(f"name:{name}", filters, catalog, data)
    return Lineage(source.model_copy(update={"name": name}), series, name, named_series)


def series_key(record: Record) -> str:
    """Return the key that a stored backup shares with the backups that it supersedes.

    Imports from streams may be of anything, and those from one Velero bucket of any schedule.
    """
    source = record.source
    # The records of imports have no field that says where they came from.
    is_from_velero = source.name == "imported" and source.version and not source.server
    return record.prefix if is_from_velero or record.series in _STREAM_SERIES else record.series


def series_of(
    source_id: str,
    filters: Filters,
    catalog: Catalog,
    data: DataOptions | None = None,
) -> str:
    """Return a digest of the cluster and the filters, whatever their order and spelling.

    Backups with volume data or dumps are apart, so that those without never take their place.
    So are those that leave some data out.
    """
    given = filters.model_dump(exclude_defaults=True)
    given |= data or {}
    for name in given.keys() & {"kinds", "exclude_kinds"}:
        given[name] = tuple(_canonical(spelling, catalog) for spelling in given[name])
    ordered = {
        name: v if isinstance(v, str | bool) else sorted(set(v)) for name, v in given.items()
    }
    return digest(json.dumps([source_id, ordered], sort_keys=True).encode())[:16]


def _canonical(spelling: str, catalog: Catalog) -> str:
    word = spelling.lower()
    try:
        type = catalog.resolve_one(word)
    except UsageError:
        return word
    # What a glob or category covers changes as CRDs come and go.
    return word if word in type.categories or "*" in word else type.id
