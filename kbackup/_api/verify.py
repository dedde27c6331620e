"""Verifying backups."""

import contextlib
import logging
from collections.abc import Mapping

from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.records import NewerFormatError
from kbackup._backups.latest import find_latest
from kbackup._backups.named import find_named
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, PartialError
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._maintenance.verify import verify_all, verify_one
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.progress import Meter
from kbackup._results.verification import Verification, Verified
from kbackup.stores import KeyArchivedError, StoreLike, open_store

log = logging.getLogger("kbackup")


@checked
def verify(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    allow_damaged: bool = False,
    progress: ProgressOption = None,
) -> Verification:
    """Check every stored byte of one backup, or of all with this cluster name and these labels.

    With a key, every object is decoded too, and a backup that the key does not open is not ok.
    Volumes' files are read whole, and `cluster` is asked about snapshots. Damage raises
    DamagedError, and what cannot be checked PartialError, unless `allow_damaged`. The error's
    `result` is the Verification.
    """
    opened, identities = open_store(store), Identities(identity, passphrase)
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    wanted = Wanted(cluster_name_from(cluster_name), labels or {})
    if name == "latest":
        latest = find_latest(Overview(opened), wanted, identities)
        name = latest.reader.record.name
        for warning in latest.warnings:
            log.warning("%s", warning)
    elif name is not None:
        with contextlib.suppress(
            DamagedError, NewerFormatError, KeyArchivedError
        ):  # Reported below.
            found = find_named(opened, name, wanted.cluster_name, None, identities)
            name = found.reader.record.name
    with reporting(progress) as callback, Meter(callback, "verify") as meter:
        if name is None:
            items = verify_all(opened, wanted, identities, volumes, meter)
        else:
            items = [verify_one(opened, name, identities, volumes, meter)]
    result = Verification(items=tuple(sorted(items, key=lambda item: item.name)))
    if result.ok or allow_damaged:
        return result
    first = min((item for item in result.items if not item.ok), key=_is_unchecked)
    if _is_unchecked(first):
        raise PartialError(f"{first.name!r} could not be verified: {first.problems[0]}", result)
    raise DamagedError(f"The backup {first.name!r} is damaged: {first.problems[0]}", result)


def _is_unchecked(item: Verified) -> bool:
    return item.archived or item.unchecked
