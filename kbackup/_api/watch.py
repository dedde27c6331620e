"""Running a continuous backup."""

from collections.abc import Mapping
from datetime import datetime
from threading import Event
from typing import Self, Unpack

from kbackup._api.stored_backup import Backup, as_backup
from kbackup._archive.encryption import (
    may_select_secrets,
    require_encryption_choice,
)
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity
from kbackup._archive.protection import Protection, writing_keyring
from kbackup._backups.opened import OpenedBackup
from kbackup._base.crews import Crew
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.times import Duration, parse_duration
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._continuous.session import Session
from kbackup._continuous.starting import WatchOptions, start_watching
from kbackup._display.progress import ProgressOption
from kbackup._model.backup_options import checked_labels
from kbackup._model.filters import FilterArguments, Filters
from kbackup.stores import StoreLike, open_store
from kbackup.stores._view import refuse_view


class Watch:
    """A continuous backup that is running in background threads. Leaving `with` stops it."""

    def __init__(self, session: Session, crew: Crew) -> None:
        self._session, self._crew = session, crew

    @property
    def name(self) -> str:
        return self._session.reader.record.name

    @property
    def problem(self) -> str:
        """Say why a change that is made now would not be stored in time, or "" if it would."""
        return self._session.problem

    @property
    def covered_until(self) -> datetime | None:
        """The last moment that the store is known to have."""
        stored = self._session.last_stored
        return stored.covered[-1][1] if stored and stored.covered else None

    @property
    def object_count(self) -> int | None:
        """How many objects it followed when it last wrote to the store."""
        return stored.objects if (stored := self._session.last_stored) else None

    @public
    def flush(
        self,
        timeout: Duration = 60,
        *,
        cancel: Event | None = None,
    ) -> Backup:
        """Let the changes that are on their way arrive, store them, and return the backup.

        Example:
            backup = watch.flush()
            kbackup.log(backup, since="5m")

        Args:
            timeout: How long to wait for the cluster, and then for the store.
        """
        self._session.flush(parse_duration(timeout).total_seconds())
        return as_backup(OpenedBackup.of(self._session.reader))

    @public
    def wait(
        self,
        *,
        cancel: Event | None = None,
    ) -> None:
        """Block until the watch is closed, or raise what made it stop.

        Example:
            with kbackup.watch(store, "live") as watch:
                watch.wait(cancel=stop)

        Args:
            cancel: An event that ends the wait with CancelledError. The watch runs until it is
                closed.
        """
        self._session.wait()

    @public
    def close(self) -> None:
        """Write what has been received, and stop.

        Example:
            watch = kbackup.watch(store, "live")
            watch.close()
        """
        try:
            self._session.close()
        finally:
            self._crew.disband()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Watch {self.name!r}: {'stopped' if self._session.has_stopped else 'running'}>"


@public
def watch(
    store: StoreLike | None,
    name: str,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    writer_key: KeySource | None = None,
    identity: Identity | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    max_delay: Duration = "5s",
    base_every: Duration = "1h",
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Watch:
    """Take a base backup and follow every change, or resume the continuous backup of this name.

    It returns once the base is stored. A change is durable within `max_delay`.
    With a `cluster_name`, other clusters and a rebuilt one get a log of their own under this name.
    A remote store needs a `writer_key`, `encrypt_to`, a `passphrase` or `no_encryption`, unless the
    filters leave Secrets out. It is signed as a backup is.

    Example:
        with kbackup.watch(store, "live", namespaces="shop") as watch:
            upgrade()
            backup = watch.flush()

    Args:
        name: The continuous backup's name.
        max_delay: How long a change may take to be stored.
        base_every: How often to store a full base, from which a moment is replayed.
        cancel: An event that ends the start with CancelledError. A running watch ends with `close`.
    """
    chosen, opened = validate_options(Filters, filters), open_store(store)
    refuse_view(opened)
    client = client_of(cluster)
    keyring = writing_keyring(identity, passphrase, writer_key, cluster_name)
    options = WatchOptions(
        max_delay=parse_duration(max_delay).total_seconds(),
        base_every=parse_duration(base_every).total_seconds(),
        skip_forbidden=skip_forbidden,
        cluster_name=keyring.cluster,
        labels=checked_labels(labels),
        protection=Protection.of(encrypt_to, no_encryption, keyring),
    )
    # Even if there is no Secret yet, because the first one would end the watch.
    if may_select_secrets(chosen):
        require_encryption_choice(opened, options.protection.recipients, no_encryption, "watch")
    crew = Crew()  # These threads outlive the call, and end with the watch.
    try:
        with crew.hiring():
            return Watch(start_watching(opened, name, client, chosen, options, progress), crew)
    except BaseException:
        crew.disband()
        raise
