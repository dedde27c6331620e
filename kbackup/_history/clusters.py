"""Choosing the cluster in whose backups to follow an object."""

from collections import defaultdict

from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Overview, Wanted
from kbackup._backups.listing import oldest_first
from kbackup._base.errors import Error, NotFoundError, StoreError, UsageError
from kbackup._base.text import some_of
from kbackup._history.versions import AmbiguousError, Query, trace
from kbackup._results.history import History
from kbackup.stores import Store


def trace_in_first_cluster(store: Store, wanted: Wanted, query: Query, keyring: Keyring) -> History:
    """Follow the object in the most recently backed up cluster that has it."""
    overview = Overview(store, keyring=keyring.for_checking)
    left_out = ""
    if names := some_of(each.record.name for each in overview.untrusted_among(wanted)):
        left_out = f"These backups are not trusted, and need --allow-unsigned to be read: {names}."
    try:
        found = _trace(overview, wanted, query, keyring)
    except NotFoundError as error:
        raise NotFoundError(f"{error} {left_out}".strip()) from None
    return found.model_copy(update={"warnings": (*filter(None, [left_out]), *found.warnings)})


def _trace(overview: Overview, wanted: Wanted, query: Query, keyring: Keyring) -> History:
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
            found = trace(oldest_first(overview, briefs, query.since, keyring), query)
        except Error as error:
            if isinstance(error, StoreError | AmbiguousError):
                raise
            failures.append(error)
            continue
        if rest := [each for each in clusters if each != name]:
            unread = (e for e in failures if not isinstance(e, NotFoundError | UsageError))
            warning = (
                f"This is the history in {name}. The store also has backups of "
                f"{some_of(rest, 12)}; choose with --cluster-name."
            ) + "".join(f" One cluster could not be searched: {each}" for each in unread)
            return found.model_copy(update={"warnings": (warning, *found.warnings)})
        return found
    # An error that prevented a search is more useful than "not found" in another cluster.
    failure = min(failures, key=lambda each: isinstance(each, NotFoundError | UsageError))
    if len(clusters) > 1 and isinstance(failure, NotFoundError):
        raise NotFoundError(f"{failure} Nor has any other of the {len(clusters)} clusters.")
    raise failure
