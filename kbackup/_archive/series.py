"""A series is the backups of one cluster with the same filters."""

import json

from kbackup._archive.records import digest
from kbackup._model.catalog import Catalog
from kbackup._model.errors import UsageError
from kbackup._model.filters import Filters


def series_of(source_id: str, filters: Filters, catalog: Catalog) -> str:
    """Neither the order of a list nor the spelling of a kind starts a new series."""
    given = filters.model_dump(exclude_defaults=True)
    for name in given.keys() & {"kinds", "exclude_kinds"}:
        given[name] = tuple(_canonical(spelling, catalog) for spelling in given[name])
    ordered = {name: v if isinstance(v, str) else sorted(set(v)) for name, v in given.items()}
    return digest(json.dumps([source_id, ordered], sort_keys=True).encode())[:16]


def _canonical(spelling: str, catalog: Catalog) -> str:
    word = spelling.lower()
    try:
        type = catalog.resolve_one(word)
    except UsageError:
        return word
    # What a glob or category covers changes as CRDs come and go.
    return word if word in type.categories or "*" in word else type.id
