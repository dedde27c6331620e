"""Storing a drill's record, and telling what the drill stands for."""

import hmac
import logging
from datetime import datetime, timedelta

from kbackup._archive.drills import DrillRecord, places_of, put_drill
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signer
from kbackup._archive.log.reader import Timeline
from kbackup._archive.objects import StoredObjects
from kbackup._archive.overview import Overview
from kbackup._archive.owners import cluster_id
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.series import series_key
from kbackup._archive.signatures import must_be_signed
from kbackup._base.errors import Error
from kbackup._base.times import now
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions
from kbackup._results.drill import Drill, shortfalls
from kbackup.stores import Store

log = logging.getLogger("kbackup")

# Hourly backups go on while someone drills last night's, which still tells how the series stands.
_STILL_RECENT = timedelta(days=1)


def scope_of(
    reader: BackupReader,
    taken: datetime,
    objects: StoredObjects | None,
    filters: Filters,
    options: RestoreOptions,
    live: bool,
) -> str:
    """Return "whole" if a drill of data from that time stands for the series, or else why not."""
    if reader.verdict.problem and must_be_signed(reader.store, reader.keyring):
        return "untrusted"
    # A transform can drop any object, and a safety backup holds only what a restore changed.
    lacks_data = live and _leaves_data_out(reader.record, options)
    is_part = bool(options.transforms) or reader.record.safety or not _selects_all(objects, filters)
    if is_part or lacks_data:
        return f"part-{_tag_of(reader, filters, lacks_data)}"
    return "old" if _is_superseded(reader, taken) else "whole"


def _leaves_data_out(record: Record, options: RestoreOptions) -> bool:
    lacks_files = record.volumes and not options.volume_data
    return bool(lacks_files or (record.dump_count and not options._loads_dumps))


def _selects_all(objects: StoredObjects | None, filters: Filters) -> bool:
    if filters == Filters() or objects is None or filters == objects.filters:
        return True
    selected = sum(1 for _ in objects.select(objects.selection(filters)))
    return selected == sum(1 for _ in objects.all_entries())


def _tag_of(reader: BackupReader, filters: Filters, lacks_data: bool) -> str:
    """Return a tag for these filters. It is keyed, so that nobody can try namespaces against it."""
    signer = reader.keyring.own_signer if reader.record.recipients else None
    key = signer.in_cluster(reader.record.source.id).seed if signer else b""
    text = f"kbackup drill/{filters}{'/no data' * lacks_data}"
    return hmac.new(key, text.encode(), "sha256").hexdigest()[:8]


def _is_superseded(reader: BackupReader, taken: datetime) -> bool:
    """Return whether the series has data that is over a day newer."""
    record, limit = reader.record, taken + _STILL_RECENT
    if limit > now():
        return False
    if record.contents is None and Timeline(reader).tail.end > limit:
        return True
    overview = Overview(reader.store, keyring=reader.keyring.for_checking)
    return any(
        (each.series, each.cluster_name) == (series_key(record), record.cluster_name)
        and each.continuous == (record.contents is None)
        and (each.complete or each.continuous)
        and not each.safety
        and overview.date_of(each) > limit
        for each in overview.briefs()
    )


def leave_record(
    store: Store, keyring: Keyring, backup: Record | None, drill: Drill, scope: str
) -> Drill:
    """Store a drill's record, and return the drill with its key, or with a warning.

    `backup` is None if the backup's own record cannot be read.
    """
    signer = _signer_for(keyring, backup)
    record = DrillRecord(
        date=drill.date or now(),
        store=places_of(store)[0],
        backup=drill.backup,
        digest=drill.digest,
        series=series_key(backup) if backup else "",
        continuous=bool(backup and backup.contents is None),
        cluster_name=backup.cluster_name if backup else None,
        cluster_id=cluster_id(backup.source) if backup else "",
        live=drill.live,
        scope=scope,
        passed=drill.complete,
        checked=drill.checked,
        problems=shortfalls(drill),
        exercised=drill.exercised,
        never_tried=drill.never_tried,
        not_exercised=len(drill.not_exercised),
        time_to_recover=drill.time_to_recover,
        data_age=drill.data_age,
        duration=drill.duration,
        kubernetes=drill.sandbox_version,
    )
    try:
        key = put_drill(store, record, signer)
    except Error as error:
        return _warned(drill, f"This drill left no record, so `status` will not see it. {error}")
    drill = drill.model_copy(update={"record": key, "signed_by": signer and str(signer.claim)})
    if drill.complete and backup and backup.signature and not signer:
        return _warned(
            drill,
            "The backup is signed, but this drill's record is not, so it does not count. "
            "Give the --identity, the --writer-key or the passphrase.",
        )
    return drill


def _warned(drill: Drill, warning: str) -> Drill:
    log.warning("%s", warning)
    return drill.model_copy(update={"warnings": (*drill.warnings, warning)})


def _signer_for(keyring: Keyring, backup: Record | None) -> Signer | None:
    """Choose a key that those trust who trust the backup. An identity may be only a recipient."""
    chosen = keyring.own_signer
    if backup and (signature := backup.signature):
        claim, writer = signature.claim, keyring.writer
        if writer and writer.cluster == backup.cluster_name:
            chosen = writer.signer
        if claim.kind == "passphrase" and keyring.known_passphrase:
            chosen = Signer.of_passphrase(keyring.known_passphrase)
        for secret in keyring.secrets:
            if Signer.of_identity(secret, claim).public_key == signature.public_key:
                chosen = Signer.of_identity(secret)
    return chosen and chosen.in_cluster(backup.source.id if backup else "")
