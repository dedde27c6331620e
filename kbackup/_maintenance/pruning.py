"""Pruning a store: choosing the series, retiring clusters, and running the pruner."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from kbackup._archive.hints import SHORT_ID, Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Overview, Wanted, refresh_hints
from kbackup._archive.owners import put_retirement
from kbackup._archive.series import DataOptions, Lineage, lineage_of
from kbackup._archive.signatures import must_be_signed
from kbackup._base.errors import NotFoundError, SignatureError, UsageError
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._cluster.discovery import discover
from kbackup._maintenance.prune import Pruner
from kbackup._maintenance.retiring import plan_retirements
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.filters import Filters
from kbackup._model.retention_policy import Policy
from kbackup._results.pruning import Pruning
from kbackup.stores import Store

log = logging.getLogger("kbackup")


@dataclass(frozen=True)
class PruneScope:
    """Which backups prune looks at."""

    cluster_name: str
    labels: Mapping[str, str]
    own: Lineage | None
    """The series to prune, with --own-series."""

    def includes(self, overview: Overview, backup: Brief) -> bool:
        if own := self.own:
            series = (own.series, overview.series_of(own))
            is_own = overview.owner_of(backup) == overview.id_of(own)
            return is_own and overview.series_of(backup) in series and backup.labels == self.labels
        is_its = not self.cluster_name or overview.is_of(backup, self.cluster_name)
        return is_its and self.labels.items() <= backup.labels.items()


def own_lineage(
    cluster: Cluster | None,
    name: str,
    filters: Filters,
    data: DataOptions,
) -> Lineage:
    """Ask a cluster which series a backup with these arguments would belong to."""
    client = client_of(cluster)
    catalog = discover(client.transport)
    return lineage_of(client.source(), name, filters, catalog, data)


def prune_store(
    store: Store,
    keyring: Keyring,
    scope: PruneScope,
    policy: Policy,
    retire: list[str],
    cluster: Cluster | None,
    dry_run: bool,
) -> Pruning:
    """Retire the clusters with these ids, and then delete what the policy does not keep."""
    name, volumes = scope.cluster_name, StoredVolumes(store, lambda: client_of(cluster))
    checking = keyring.for_checking
    retiring = plan_retirements(Overview(store, keyring=checking), name, retire) if retire else []
    signer = keyring.own_signer if retiring and must_be_signed(store, keyring) else None
    look = partial(Overview, store, scope.own, retiring, keyring=checking)
    pruner = Pruner(store, look, scope.includes, policy, dry_run, volumes)
    if why := pruner.overview.why_unchecked(pruner.chosen.values()):
        raise SignatureError(f"Nothing was pruned. {why}")
    if retiring and not signer and any(each.signed_since for each in pruner.chosen.values()):
        raise UsageError(
            "These backups are signed, so --retire must sign its record. Give the --identity, the "
            "--writer-key or the passphrase."
        )
    methods = {data.method for each in pruner.commits for data in each.record.volumes or ()}
    if cluster and not scope.own and "snapshots" not in methods:
        raise UsageError(
            "These backups have no snapshots, so prune needs a cluster only for --own-series. "
            "To prune one cluster's backups, pass --cluster-name."
        )
    is_all_untrusted = pruner.overview.untrusted_among(Wanted(name))
    if not (scope.own or is_all_untrusted) and (
        others := pruner.overview.other_clusters(Wanted(name))
    ):
        raise NotFoundError(f"No backup{Wanted(name)} in {store.url}.{others}")
    for each in retiring:
        if not dry_run:
            put_retirement(store, each, signer)
        old, new = each.id[:SHORT_ID], each.successor[:SHORT_ID]
        verb = "would count" if dry_run else "now count"
        log.info("The backups of %s under the name %r %s as those of %s.", old, name, verb, new)
    result = Pruning(items=tuple(pruner.run()), dry_run=dry_run)
    if not dry_run:
        refresh_hints(store)
    return result
