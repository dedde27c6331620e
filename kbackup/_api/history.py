"""One object's versions across a store's backups."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from kbackup._api.open import open as open_backup
from kbackup._archive.caveats import Caveats
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.hints import Brief
from kbackup._archive.overview import Overview, Wanted
from kbackup._backups.listing import oldest_first
from kbackup._base.arguments import checked
from kbackup._base.errors import Error, NotFoundError, StoreError, UsageError
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_moment
from kbackup._history.versions import AmbiguousError, Query, trace
from kbackup._kube.identity import Key
from kbackup._model.cluster_names import cluster_name_from
from kbackup._results.history import History, Version
from kbackup.stores import StoreLike, open_store


@checked
def history(
    store: StoreLike | None,
    reference: str,
    namespace: str | None = None,
    *,
    backup: str | None = None,
    since: Moment | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_secrets: bool = False,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> History:
    """Follow an object, named like `deployment/web`, through one cluster's backups, or one backup.

    Without a `cluster_name`, it takes the most recently backed up cluster that has the object, and
    names the others. With `since`, it begins at the last backup before that moment.
    """
    if not all(reference.partition("/")):
        raise UsageError(f"Expected KIND/NAME, such as deployment/web, not {reference!r}.")
    query = Query(
        reference, namespace, show_secrets, None if since is None else parse_moment(since)
    )
    if backup:
        keys: dict[str, Any] = {"identity": identity, "passphrase": passphrase}
        one = open_backup(store, backup, cluster_name=cluster_name, labels=labels, **keys)
        return _as_history(*trace([(one, one._reader)], query))
    overview = Overview(open_store(store))
    wanted = Wanted(cluster_name_from(cluster_name), labels or {})
    return _in_first_cluster(overview, wanted, query, Identities(identity, passphrase))


def _in_first_cluster(
    overview: Overview, wanted: Wanted, query: Query, identities: Identities
) -> History:
    clusters: dict[str, list[Brief]] = defaultdict(list)
    for brief in overview.briefs(wanted):
        # Manifests do not tell their cluster, and each import has another id.
        is_unknown = brief.imported and not overview.name_of(brief)
        clusters["imports" if is_unknown else overview.described(brief)].append(brief)
    if not clusters and (others := overview.other_clusters(wanted)):
        raise NotFoundError(f"No backup{wanted} in {overview.store.url}.{others}")
    failures = []
    for name, briefs in (clusters or {"": []}).items():
        try:
            found = trace(oldest_first(overview, briefs, query.since, identities), query)
        except Error as error:
            if isinstance(error, StoreError | AmbiguousError):
                raise
            failures.append(error)
            continue
        key, versions, caveats = found
        if rest := [each for each in clusters if each != name]:
            warning = (
                f"This is the history in {name}. The store also has backups of "
                f"{some_of(rest, 12)}; choose with --cluster-name."
            )
            caveats = Caveats(warnings=(warning,)) + caveats
        return _as_history(key, versions, caveats)
    # What kept a backup from being searched says more than that another lacks the object.
    failure = min(failures, key=lambda each: isinstance(each, NotFoundError | UsageError))
    if len(clusters) > 1 and isinstance(failure, NotFoundError):
        raise NotFoundError(f"{failure} Nor has any other of the {len(clusters)} clusters.")
    raise failure


def _as_history(key: Key, versions: tuple[Version, ...], caveats: Caveats) -> History:
    return History(subject=str(key), items=versions, gaps=caveats.gaps, warnings=caveats.warnings)
