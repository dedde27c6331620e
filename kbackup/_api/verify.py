"""Verifying backups."""

from collections.abc import Mapping
from threading import Event

from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._archive.overview import Wanted
from kbackup._base.errors import DamagedError, PartialError, SignatureError
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._maintenance.verify import verify_backups
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.progress import Meter
from kbackup._results.verification import Verification, Verified
from kbackup.stores import StoreLike, open_store


@public
def verify(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
    allow_damaged: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
) -> Verification:
    """Check every stored byte of one backup, or of all with this cluster name and these labels.

    With a key, every object is decoded too, and a backup that the key does not open is not ok.
    Volumes' files are read whole, and `cluster` is asked about snapshots. Damage raises
    DamagedError, and what cannot be checked PartialError, unless `allow_damaged`. The error's
    `result` is the Verification. Any key checks signatures too, and a backup that is not trusted
    raises SignatureError, unless `allow_unsigned`.

    Example:
        verification = kbackup.verify(store, allow_damaged=True)
        print([item.name for item in verification if not item.ok])

    Args:
        name: One backup's name, or "latest". By default all backups.
        cluster: The cluster to ask about volume snapshots. By default the current one.
        allow_damaged: Return the Verification whatever it finds, instead of raising.
    """
    opened, keyring = (
        open_store(store),
        Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name),
    )
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    wanted = Wanted(keyring.cluster, labels or {})
    with reporting(progress) as callback, Meter(callback, "verify") as meter:
        result = verify_backups(opened, name, wanted, keyring, volumes, meter)
    if result.ok or allow_damaged:
        return result
    first = min((item for item in result.items if not item.ok), key=_is_unchecked)
    if _is_unchecked(first):
        raise PartialError(f"{first.name!r} could not be verified: {first.problems[0]}", result)
    if first.untrusted:
        raise SignatureError(first.problems[0], result)
    what = "record" if "/" in first.name else "backup"
    raise DamagedError(f"The {what} {first.name!r} is damaged: {first.problems[0]}", result)


def _is_unchecked(item: Verified) -> bool:
    return item.archived or item.unchecked
