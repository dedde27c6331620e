"""One object's versions across a store's backups."""

from collections.abc import Mapping

from kbackup._api.arguments import wanted_backups
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.overview import Overview
from kbackup._backups.opened import OpenedBackup
from kbackup._base.arguments import checked
from kbackup._base.errors import UsageError
from kbackup._base.times import Moment, parse_moment
from kbackup._history.clusters import trace_in_first_cluster
from kbackup._history.versions import Query, trace
from kbackup._results.history import History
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
    opened, identities = open_store(store), Identities(identity, passphrase)
    wanted = wanted_backups(backup, cluster_name, labels)
    if backup:
        one = OpenedBackup.find(opened, backup, None, wanted, identities)
        return trace([(one.info, one.reader)], query)
    return trace_in_first_cluster(Overview(opened), wanted, query, identities)
