"""Listing the restores that left a record in a store."""

from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._base.arguments import checked
from kbackup._model.cluster_names import cluster_name_from
from kbackup._restore.listing import describe_restore, list_restores
from kbackup._results.records import Restores
from kbackup.stores import StoreLike, open_store


@checked
def restores(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster_name: str | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> Restores:
    """Return the restores that wrote anything, newest first. It needs no key.

    With `name`, only that one, and with its `items`, which need the key of an encrypted backup.
    With `cluster_name`, only those into that cluster, or of its backups.
    """
    opened = open_store(store)
    if name is None:
        return list_restores(opened, cluster_name_from(cluster_name))
    return Restores([describe_restore(opened, name, Identities(identity, passphrase))])
