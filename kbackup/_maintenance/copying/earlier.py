"""Recognising the copy that an earlier run has made, and bringing a log's up to date."""

from kbackup._archive.blobs import first_missing, has_key, sizes_below
from kbackup._archive.log.reader import Timeline
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._base.errors import DamagedError, ExistsError
from kbackup._maintenance.copying.backup import BackupCopy


def refuse_other(copy: BackupCopy, there: BackupReader) -> None:
    """Raise unless the backup that has the copy's name is that very copy, with all its files."""
    original, record = copy.reader.record, there.record
    advice = "Delete it there, or copy to another store."
    if problem := _difference(copy, original, there):
        raise ExistsError(f"The other store has a backup of this name, but {problem}. {advice}")
    lost = first_missing(record.prefix, record.blobs, sizes_below(there.store, record.prefix))
    snapshots = (each.key for each in record.volumes or () if each.repository)
    if lost := lost or next((key for key in snapshots if not has_key(there.store, key)), ""):
        raise DamagedError(f"Its copy lacks {lost}. {advice}")


def _difference(copy: BackupCopy, original: Record, there: BackupReader) -> str:
    record, choice = there.record, copy.choice
    own = original.created, original.source.id, copy.lineage.series, original.contents is None
    if own != (record.created, record.source.id, record.series, record.contents is None):
        return "it is another backup, or has other filters"
    wanted = choice.recipients.public_keys if choice.recipients else original.recipients
    found = record.recipients
    if choice.recipients and choice.recipients.wrapped_key and record.wrapped_key:
        wanted, found = wanted[:-1], found[:-1]  # The passphrase's key is new in each run.
    if set(wanted) != set(found):
        return "it is encrypted to other keys"
    signature = record.signature
    is_kept = signature and original.signature and signature.message == original.signature.message
    if is_kept and there.verdict.problem == copy.reader.verdict.problem:
        return ""
    if choice.signer or choice.keeps_signature:
        is_signed = choice.signer and signature and signature.public_key == choice.signer.public_key
        return "" if is_signed and signature and signature.is_valid else "it is not signed alike"
    is_rewritten = choice.recipients or copy.lineage.series != original.series
    return "" if is_rewritten or record.contents == original.contents else "it has other contents"


def extend_log(copy: BackupCopy, there: BackupReader) -> tuple[int, list[str]]:
    """Copy the segments that a log has gained. Returns their number, and the damage found."""
    record, earlier = there.record, Timeline(there)
    recipients = there.recipients if copy.choice.recipients else None
    copier = copy.log_copier(record.prefix, record.signed_prefix, recipients)
    last, timeline = earlier.tail, copier.timeline
    if last.number < timeline.first:
        raise ExistsError(
            "The log was pruned past the end of its copy, so it cannot be extended. Copy it under "
            "another name with --as."
        )
    own = timeline.sound(last.number)
    if earlier.last > timeline.last or (own and own.end != last.end):
        if earlier.sound(timeline.last) and earlier.segment(timeline.last).end == timeline.tail.end:
            return 0, []  # The original is an earlier view of the same log.
        raise ExistsError("Its copy has gone on differently. Copy it under another name with --as.")
    if earlier.last == timeline.last:
        return 0, []
    if last.number < earlier.last and copier.is_rewritten:
        raise DamagedError("Its copy ends in damage. Copy it under another name with --as.")
    return timeline.last - earlier.last, copier.copy(earlier)
