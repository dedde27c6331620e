"""Listing the restores that left a record in a store."""

from threading import Event

from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._calls.public import public
from kbackup._restore.listing import describe_restore, list_restores
from kbackup._results.records import Restores
from kbackup.stores import StoreLike, open_store


@public
def restores(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster_name: str | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    cancel: Event | None = None,
) -> Restores:
    """Return the restores that wrote anything, newest first. It needs no key.

    Example:
        for restore in kbackup.restores(store):
            print(restore.name, restore.user, restore.outcome)

    Args:
        name: Only this restore, and with its `items`, which need the key of an encrypted backup.
        cluster_name: Only the restores into this cluster, or of its backups.
    """
    opened = open_store(store)
    keyring = Keyring(identity, passphrase, trust, writer_key, cluster_name=cluster_name)
    if name is None:
        return list_restores(opened, keyring)
    return Restores([describe_restore(opened, name, keyring)])
