"""One object's versions across a store's backups."""

from collections.abc import Mapping
from threading import Event

from kbackup._api.arguments import wanted_backups
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import UsageError
from kbackup._base.times import Moment, parse_moment
from kbackup._calls.public import public
from kbackup._history.clusters import trace_in_first_cluster
from kbackup._history.versions import Query, trace
from kbackup._results.history import History
from kbackup.stores import StoreLike, open_store


@public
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
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
    cancel: Event | None = None,
) -> History:
    """Follow an object through one cluster's backups, or through one backup.

    Without a `cluster_name`, it takes the most recently backed up cluster that has the object, and
    names the others.

    Example:
        for version in kbackup.history(store, "deploy/web", "shop", since="7d"):
            print(version.time, version.change, version.fields)

    Args:
        reference: The object, as KIND/NAME, such as "deploy/web".
        namespace: Its namespace. A unique name needs none.
        backup: Look only in the backup of this name, such as a continuous one.
        since: Begin at the last backup before this time, or "7d" for that long ago.
    """
    if not all(reference.partition("/")):
        raise UsageError(f"Expected KIND/NAME, such as deployment/web, not {reference!r}.")
    query = Query(
        reference, namespace, show_secrets, None if since is None else parse_moment(since)
    )
    opened, keyring = (
        open_store(store),
        Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name),
    )
    wanted = wanted_backups(backup, keyring, labels)
    if backup:
        one = OpenedBackup.find(opened, backup, None, wanted, keyring)
        return trace([(one.info, one.reader)], query)
    return trace_in_first_cluster(opened, wanted, query, keyring)
