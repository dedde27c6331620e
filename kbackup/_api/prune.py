"""Removing what a retention policy does not keep."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from kbackup._archive.hints import SHORT_ID, Brief
from kbackup._archive.overview import Overview, Wanted, refresh_hints
from kbackup._archive.owners import put_retirement
from kbackup._archive.series import Exclusions, Lineage, lineage_of
from kbackup._base.arguments import checked
from kbackup._base.errors import NotFoundError, PartialError, UsageError
from kbackup._base.schema import OneOrMany, listed, validate_options
from kbackup._base.times import Duration
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._cluster.discovery import discover
from kbackup._maintenance.prune import Pruner
from kbackup._maintenance.retention import Policy
from kbackup._maintenance.retiring import plan_retirements
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.volumes import SavingOptions
from kbackup._results.pruning import Pruning
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")


class RetentionArguments(TypedDict, total=False):
    keep_last: int | None
    keep_hourly: int | None
    keep_daily: int | None
    keep_weekly: int | None
    keep_monthly: int | None
    keep_within: Duration | None


class PruneArguments(FilterArguments, RetentionArguments, total=False):
    pass


@checked
def prune(
    store: StoreLike | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    own_series: bool = False,
    retire: OneOrMany | None = None,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    volume_data: Literal["files", "snapshots"] | None = None,
    exclude_volumes: OneOrMany | None = None,
    exclude_paths: OneOrMany | None = None,
    dry_run: bool = False,
    allow_partial: bool = False,
    **keep: Unpack[PruneArguments],
) -> Pruning:
    """Delete, series by series, the backups that no rule or ttl keeps.

    `cluster_name` and `labels` narrow what is looked at.
    A sound backup of each series always stays. With no rule, only expired backups and abandoned
    attempts go. With `own_series`, it looks only at backups that were taken from `cluster` with
    exactly these labels, filters, `volume_data` and exclusions. It needs no key.
    Snapshots need `cluster`.
    `retire` is the id of the cluster that had the name before a rebuild. Its backups count as its
    successor's from then on.
    """
    filters, policy = parse_retention(keep)
    wanted = dict(labels or {})
    excluded = {"exclude_volumes": exclude_volumes, "exclude_paths": exclude_paths}
    exclusions = validate_options(SavingOptions, excluded).exclusions
    if not own_series and (volume_data or exclusions or filters != Filters()):
        raise UsageError(
            "Filters and --volume-data tell prune which series is meant by --own-series."
        )
    if not own_series and (cluster_name == "" or labels == {}):
        raise UsageError(
            "The cluster name or the labels are empty. Leave them out to prune every series."
        )
    name = cluster_name_from(cluster_name)
    own = _lineage(cluster, name, filters, volume_data, exclusions) if own_series else None

    def is_chosen(overview: Overview, backup: Brief) -> bool:
        if own:
            series = (own.series, own.named_series or overview.series_of(own))
            is_own = overview.owner_of(backup) == overview.id_of(own)
            return is_own and overview.series_of(backup) in series and backup.labels == wanted
        is_its = not name or overview.is_of(backup, name)
        return is_its and wanted.items() <= backup.labels.items()

    opened = open_store(store)
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    ids = [id for each in listed(retire) for id in each.split(",")]
    retiring = plan_retirements(Overview(opened), name, ids) if ids else []
    look = partial(Overview, opened, own, retiring)
    pruner = Pruner(opened, look, is_chosen, policy, dry_run, volumes)
    methods = {data.method for each in pruner.commits for data in each.record.volumes or ()}
    if cluster and not own_series and "snapshots" not in methods:
        raise UsageError("A cluster tells prune which series is meant by --own-series.")
    if not own and (others := pruner.overview.other_clusters(Wanted(name))):
        raise NotFoundError(f"No backup{Wanted(name)} in {opened.url}.{others}")
    for each in retiring:
        if not dry_run:
            put_retirement(opened, each)
        old, new = each.id[:SHORT_ID], each.successor[:SHORT_ID]
        verb = "would count" if dry_run else "now count"
        log.info("The backups of %s under the name %r %s as those of %s.", old, name, verb, new)
    result = Pruning(items=tuple(pruner.run()), dry_run=dry_run)
    if not dry_run:
        refresh_hints(opened)
    failures = [item for item in result.items if item.action == "fail"]
    if failures and not allow_partial:
        raise PartialError(
            f"Prune could not remove {failures[0].name}: {failures[0].reason}", result
        )
    return result


def parse_retention(arguments: Mapping[str, Any]) -> tuple[Filters, Policy]:
    filters = {name: value for name, value in arguments.items() if name in Filters.model_fields}
    keep = {name: value for name, value in arguments.items() if name not in filters}
    return validate_options(Filters, filters), validate_options(Policy, keep, Filters.model_fields)


def _lineage(
    cluster: Cluster | None,
    name: str,
    filters: Filters,
    volume_data: str | None,
    exclusions: Exclusions,
) -> Lineage:
    client = client_of(cluster)
    catalog = discover(client.transport)
    return lineage_of(client.source(), name, filters, catalog, volume_data, exclusions)
