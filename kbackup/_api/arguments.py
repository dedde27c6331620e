"""Checking the arguments that several calls take."""

from collections.abc import Mapping
from typing import Any

from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Wanted
from kbackup._base.errors import UsageError
from kbackup._base.schema import OneOrMany, OptionsType, listed, validate_options
from kbackup._model.filters import Filters


def wanted_backups(name: str | None, keyring: Keyring, labels: Mapping[str, str] | None) -> Wanted:
    """Return the criteria for the backups that a call means, before any is chosen by `name`."""
    if name == "latest" and keyring.cluster_name == "":
        raise UsageError(
            "The cluster name is empty, so 'latest' could be any cluster's backup. Give the "
            "cluster's name, leave the cluster name out, or name the backup."
        )
    return Wanted(keyring.cluster, labels or {})


def with_filters(
    model: type[OptionsType], arguments: Mapping[str, Any]
) -> tuple[Filters, OptionsType]:
    """Split keyword arguments into filters and other options, and validate both."""
    filters = {name: value for name, value in arguments.items() if name in Filters.model_fields}
    others = {name: value for name, value in arguments.items() if name not in filters}
    return validate_options(Filters, filters), validate_options(model, others, Filters.model_fields)


def words(given: OneOrMany | None) -> list[str]:
    """Split a list whose items may hold commas."""
    return [word for each in listed(given) for word in each.split(",") if word]
