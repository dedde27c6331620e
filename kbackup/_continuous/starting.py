"""Beginning a continuous backup, or resuming one."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from kbackup._archive.commits import read_record
from kbackup._archive.log.writer import LogWriter
from kbackup._archive.overview import Overview
from kbackup._archive.protection import Protection
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.series import Lineage, lineage_of
from kbackup._archive.writer import BackupWriter
from kbackup._backups.named import name_of_own_log
from kbackup._backups.shrinkage.series import about_other_clusters
from kbackup._base.errors import (
    NotFoundError,
    StoreError,
)
from kbackup._base.text import some_of
from kbackup._capture.scope import survey
from kbackup._cluster.client import Client
from kbackup._continuous.resuming import reopen_log, require_create_only
from kbackup._continuous.session import Session
from kbackup._continuous.watches import Watches
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup.stores import Store

log = logging.getLogger("kbackup")


@dataclass(frozen=True)
class WatchOptions:
    """The checked arguments of `watch`. Times are in seconds."""

    max_delay: float
    base_every: float
    skip_forbidden: bool
    cluster_name: str
    labels: Mapping[str, str]
    protection: Protection


def start_watching(
    store: Store,
    name: str,
    client: Client,
    filters: Filters,
    options: WatchOptions,
    progress: ProgressOption,
) -> Session:
    """Start a watcher, and warn if another cluster has backups under its cluster's name."""
    options.protection.check_name(name)
    session = _start_session(store, name, client, filters, options, progress)
    try:
        session.await_start()
        _warn_of_namesakes(store, session, options)
    except BaseException:
        session.abandon()
        raise
    return session


def _warn_of_namesakes(store: Store, session: Session, options: WatchOptions) -> None:
    lineage = Lineage.of(session.reader.record)
    signing = options.protection.keyring if session.reader.record.signature else None
    with contextlib.suppress(StoreError):  # The watcher runs by now, and waits for the store.
        overview = lineage.cluster_name and Overview(store, keyring=signing)
        if overview and (said := about_other_clusters(overview, lineage)):
            log.warning("%s", said)


def _start_session(
    store: Store,
    name: str,
    client: Client,
    filters: Filters,
    options: WatchOptions,
    progress: ProgressOption,
) -> Session:
    """Resume the continuous backup of this name, or else store a first base and commit it."""
    source, asked = client.source(), name
    name, record = _own_log(store, asked, options.cluster_name, source.id)
    # What a running watch selects may have been deleted, which is just when it must go on.
    scope = survey(client, filters, lenient=record is not None or name != asked)
    lineage = lineage_of(source, options.cluster_name, filters, scope.catalog)
    lineage = lineage._replace(watch=None if name == asked else asked)

    @contextmanager
    def starting(log_writer: LogWriter) -> Iterator[Watches]:
        watches = Watches(scope, source.id, log_writer, options.base_every, options.skip_forbidden)
        try:
            yield watches
        except BaseException:
            watches.stop()
            raise

    recipients, keyring = options.protection.recipients, options.protection.keyring
    signer = options.protection.signer_in(store)
    signer = signer and signer.in_cluster(source.id)
    if record:
        reader = BackupReader(store, record, keyring)
        log_writer = reopen_log(reader, lineage.series, recipients, signer)
        with starting(log_writer) as watches:
            watches.resume()
    else:
        with BackupWriter(store, name, recipients, signer=signer) as writer:
            require_create_only(store, writer.create_only)
            log_writer = LogWriter(store, writer.prefix, recipients, signer)
            with starting(log_writer) as watches:
                _store_first_base(writer, log_writer, watches, progress)
                record = writer.commit(None, **lineage._asdict(), labels=options.labels)
        reader = BackupReader(store, record, keyring)
    return Session(reader, log_writer, watches, options.max_delay)


def _own_log(
    store: Store, asked: str, cluster_name: str, source_id: str
) -> tuple[str, Record | None]:
    """Return the name of this cluster's log, and its record if it was begun."""
    own = name_of_own_log(asked, cluster_name, source_id)
    if cluster_name and (record := _record(store, own)):
        return own, record
    record = _record(store, asked)
    if not cluster_name or record is None or record.contents:
        return asked, record
    if record.source.id == source_id and record.cluster_name in (None, cluster_name):
        return asked, record
    log.warning(
        "The log %s is of another cluster, or of this one before it was rebuilt, and stays as it "
        "is. This one is stored as %s, and is also found by the first name with --cluster-name.",
        asked,
        own,
    )
    return own, None


def _record(store: Store, name: str) -> Record | None:
    try:
        return read_record(store, name)
    except NotFoundError:
        return None


def _store_first_base(
    writer: BackupWriter, log_writer: LogWriter, watches: Watches, progress: ProgressOption
) -> None:
    with reporting(progress) as callback, Meter(callback, "backup") as meter:
        details, counts = watches.take_base(meter)
    log_writer.write_next()
    writer.log_warnings(details, counts)
    if gaps := [gap for gap in details.gaps if not gap.accepted]:
        log.warning("The backup is partial. It lacks %s.", some_of(gaps, 3))
