"""Finding the data that an unfinished run has overwritten, so that its rerun leaves that alone."""

import contextlib

from kbackup._archive.restores import keys_by_restore, read_restores, recorded_filters
from kbackup._base.errors import DamagedError, EncryptionError, StoreError
from kbackup._kube.identity import Key
from kbackup._model.results import UNFINISHED, is_same_cluster
from kbackup._restore.origin import Origin


def already_overwritten(origin: Origin) -> dict[Key, str]:
    """Return the claims and databases that have their data, each with the run that gave it.

    Those runs are the cluster's latest, have the same backup and filters, and are not complete.
    """
    found: dict[Key, str] = {}
    store, keyring = origin.store, origin.keyring
    filters = recorded_filters(origin.filters)
    with contextlib.suppress(StoreError, EncryptionError, DamagedError):
        for record in read_restores(store, keys_by_restore(store), keyring)[0]:
            started = record.started
            if not is_same_cluster(started.cluster, origin.target):
                continue
            if started.backup != origin.backup or started.undoes or record.outcome == "complete":
                break
            intents = record.intents(keyring)
            if (intents.filters, intents.moment) != (filters, origin.moment):
                break
            done = (r.key for r in record.results(keyring) or () if r.action not in UNFINISHED)
            found |= {key: started.name for key in done if key in intents.overwritten}
    return found
