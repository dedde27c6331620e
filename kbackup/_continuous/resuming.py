"""Opening an existing log for writing, once it is certain to be this watcher's own."""

import logging

from kbackup._archive.encryption import Recipients, public_half
from kbackup._archive.keys.signers import Signer
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.writer import LogWriter
from kbackup._archive.reader import BackupReader
from kbackup._archive.writer import refuses_overwriting
from kbackup._base.errors import DamagedError, Error, ExistsError
from kbackup.stores import Store

log = logging.getLogger("kbackup")


def reopen_log(
    reader: BackupReader, series: str, recipients: Recipients, signer: Signer | None
) -> LogWriter:
    """Return a writer that goes on after the log's last record."""
    store, record = reader.store, reader.record
    if problem := _why_not_own(reader, series, recipients) or _why_signed_apart(reader, signer):
        raise ExistsError(f"The backup {record.name!r} exists, but {problem}. Choose another name.")
    if signer and not record.signature:
        log.warning(
            "The log %s was begun unsigned, and stays so. A new one is signed.", record.name
        )
        signer = None
    require_create_only(store, refuses_overwriting(store, record.prefix))
    timeline = Timeline(reader)
    if timeline.last < timeline.first_base:
        raise DamagedError(f"The log of {record.name!r} has no records left. Choose another name.")
    log_writer = LogWriter(store, record.prefix, reader.recipients, signer, timeline)
    for problem in timeline.known_damage():
        log.warning("%s Resuming after it, with a new base.", problem)
    return log_writer


def require_create_only(store: Store, create_only: bool) -> None:
    if not create_only:
        raise Error(
            f"{store.url} ignores create-only writes (If-None-Match), so two watchers could "
            "overwrite each other's segments. Use another store."
        )


def _why_not_own(reader: BackupReader, series: str, recipients: Recipients) -> str:
    record = reader.record
    if record.contents:
        return "is not continuous"
    if record.series != series:
        return "is of another cluster (see --cluster-name), or has other filters"
    wanted, wrapped = list(recipients.public_keys), reader.recipients.wrapped_key
    if wrapped and recipients.wrapped_key:
        # The passphrase's key is new each time. Whoever wrote the record must not choose it.
        wanted[-1] = public_half(reader.keyring.unwrap(record.name, wrapped))
    return "" if set(wanted) == set(record.recipients) else "is encrypted differently"


def _why_signed_apart(reader: BackupReader, signer: Signer | None) -> str:
    if signer is None:
        return "is signed, and no key was given to sign it with" if reader.record.signature else ""
    # Only a writer key is given in order to sign. The other keys may only be there to encrypt.
    if reader.record.signature is None and signer.claim.kind != "writer":
        return ""
    return (problem := reader.verdict.problem) and f"is not trusted: {problem}"
