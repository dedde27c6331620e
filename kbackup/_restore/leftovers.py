"""Finding the dependents that a stopped run left behind when it deleted their owner."""

import contextlib
from collections.abc import Iterator

from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.restores import Intent, keys_by_restore, read_restores, recorded_filters
from kbackup._base.errors import DamagedError, EncryptionError, StoreError
from kbackup._kube.identity import Key
from kbackup._model.filters import Filters
from kbackup._model.results import Source, is_same_cluster
from kbackup.stores import Store


def leftovers_in(
    store: Store,
    target: Source,
    backup: str,
    filters: Filters | None,
    keyring: Keyring,
) -> dict[Key, str]:
    """Return the UIDs of the dependents that earlier runs of this restore meant to delete.

    With the owner gone, the filters may no longer select it. `filters` is None for an undo.
    """
    with contextlib.suppress(StoreError):  # A store that cannot be listed has no record either.
        return {i.key: i.uid for i in _leftovers(store, target, backup, filters, keyring)}
    return {}


def _leftovers(
    store: Store, target: Source, backup: str, filters: Filters | None, keyring: Keyring
) -> Iterator[Intent]:
    listed = keys_by_restore(store)
    deleting = [n for n, keys in listed.items() if any("/deleting/" in each.key for each in keys)]
    for record in read_restores(store, deleting, keyring)[0]:
        started = record.started
        if started.backup != backup or not is_same_cluster(started.cluster, target):
            continue
        signature = started.signature
        if signature and signature.claim.cluster not in ("", keyring.cluster):
            continue  # Another cluster's writer key can name this cluster too.
        if record.outcome == "complete":
            return
        with contextlib.suppress(EncryptionError, DamagedError):
            intents = record.intents(keyring)
            if intents.filters == recorded_filters(filters):
                begun = record.deletions_begun(intents)
                yield from (i for i in intents.objects if i.uid and i.along_with in begun)
