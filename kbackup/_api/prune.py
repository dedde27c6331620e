"""Removing what a retention policy does not keep."""

from collections.abc import Mapping
from threading import Event
from typing import Literal, TypedDict, Unpack

from kbackup._api.arguments import with_filters
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import OneOrMany, listed, validate_options
from kbackup._base.times import Duration
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster
from kbackup._maintenance.pruning import PruneScope, own_lineage, prune_store
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.retention_policy import Policy
from kbackup._model.volumes import SavingOptions
from kbackup._results.pruning import Pruning
from kbackup.stores import StoreLike, open_store


class RetentionArguments(TypedDict, total=False):
    keep_last: int | None
    keep_hourly: int | None
    keep_daily: int | None
    keep_weekly: int | None
    keep_monthly: int | None
    keep_within: Duration | None


class PruneArguments(FilterArguments, RetentionArguments, total=False):
    pass


@public
def prune(
    store: StoreLike | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    own_series: bool = False,
    retire: OneOrMany | None = None,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    volume_data: Literal["files", "snapshots"] | None = None,
    dumps: bool = False,
    exclude_volumes: OneOrMany | None = None,
    exclude_paths: OneOrMany | None = None,
    identity: Identity | None = None,
    passphrase: str | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
    dry_run: bool = False,
    allow_partial: bool = False,
    cancel: Event | None = None,
    **keep: Unpack[PruneArguments],
) -> Pruning:
    """Delete, series by series, the backups that no rule or ttl keeps.

    A sound backup of each series always stays. With no rule, only expired backups and abandoned
    attempts go. It needs no key. With a key or `trust`, a backup whose signature is missing or
    wrong stays, and displaces none.

    Example:
        pruning = kbackup.prune(store, keep_daily=7, keep_weekly=4, dry_run=True)

    Args:
        own_series: Look only at the backups that were taken from `cluster` with exactly these
            labels, filters, `volume_data`, `dumps` and exclusions. Only then do those options
            apply.
        retire: The id of the cluster that had the name before a rebuild. Its backups count as its
            successor's from then on.
        cluster: The cluster of `own_series`, and of volume snapshots. By default the current one.
        volume_data: How the series that `own_series` means saves its volumes: "files" or
            "snapshots".
        dumps: Whether the series that `own_series` means has dumps.
        dry_run: Only report what would be deleted.
    """
    filters, policy = with_filters(Policy, keep)
    excluded = {"exclude_volumes": exclude_volumes, "exclude_paths": exclude_paths}
    saved = validate_options(SavingOptions, excluded).model_dump(exclude_defaults=True)
    data = validate_options(
        BackupOptions, saved | {"volume_data": volume_data, "dumps": dumps}
    ).of_series
    if not own_series and (data or filters != Filters()):
        raise UsageError(
            "Filters, --volume-data and --dumps tell prune which series is meant by --own-series."
        )
    if not own_series and (cluster_name == "" or labels == {}):
        raise UsageError(
            "The cluster name or the labels are empty. Leave them out to prune every series."
        )
    keyring = Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name)
    name = keyring.cluster
    own = own_lineage(cluster, name, filters, data) if own_series else None
    scope = PruneScope(name, dict(labels or {}), own)
    ids = [id for each in listed(retire) for id in each.split(",")]
    result = prune_store(open_store(store), keyring, scope, policy, ids, cluster, dry_run)
    failures = [item for item in result.items if item.action == "fail"]
    if failures and not allow_partial:
        raise PartialError(f"Prune failed on {failures[0].name}: {failures[0].reason}", result)
    return result
