"""Finding the locked backups whose records were deleted or overwritten."""

import contextlib

from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Wanted
from kbackup._archive.signatures import accepting
from kbackup._archive.versions import Hidden, hidden_backups
from kbackup._backups.named import is_of_cluster
from kbackup._base.errors import StoreError
from kbackup.stores import Store


def hidden_among(
    store: Store, wanted: Wanted, keyring: Keyring, with_files: bool = False
) -> list[Hidden]:
    """Return those that are wanted and trusted, newest first."""
    with contextlib.suppress(StoreError):  # Not every caller may see versions; `status` says so.
        return [
            each
            for each in hidden_backups(store, accepting(store, keyring), with_files)
            if wanted.labels.items() <= each.record.labels.items()
            and is_of_cluster(each.record, wanted.cluster_name)
        ]
    return []
