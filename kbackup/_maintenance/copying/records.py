"""Copying the records of restores and of retired clusters, which a store has beside its backups."""

import contextlib

from kbackup._archive.blobs import (
    MAX_INDEX_BYTES,
    MAX_RECORD_BYTES,
    create_key,
    has_key,
    put_blob,
    put_packed,
    read_key,
)
from kbackup._archive.keys.signers import Signer
from kbackup._archive.owners import put_retirement, read_retirements
from kbackup._archive.records import Blob
from kbackup._archive.restores import RestoreRecord, prefix_of, put_part, read_restore
from kbackup._archive.signatures import judge_signature
from kbackup._base.errors import ExistsError, NotFoundError
from kbackup._maintenance.copying.backup import CopyJob
from kbackup._maintenance.copying.keys import ChosenKeys, Original


def copy_restore(record: RestoreRecord, job: CopyJob, may_vouch: bool) -> bool:
    """Copy a restore's record, so that undo works in the other store. Returns whether it wrote."""
    started, keyring = record.started, job.keys.keyring
    cluster = started.signature and started.signature.claim.cluster
    original = Original(
        started.name,
        cluster or None,
        started.recipients,
        started.signature,
        record.verdict(keyring),
    )
    choice, there = job.keys.choose(original, False, may_vouch), None
    with contextlib.suppress(NotFoundError):
        there = read_restore(job.to, started.name)
    if there and there.started.started != started.started:
        raise ExistsError("The other store has another record of this name.")
    if there and (there.ended or not record.ended):
        return False
    record.check_files()
    for each in record.store.list(f"{prefix_of(started.name)}deleting/"):
        create_key(job.to, each.key, b"")
    if choice.recipients or choice.signer or (started.signature and not choice.keeps_signature):
        _write_anew(record, there, choice, job)
    else:
        _copy_bytes(record, job)
    return True


def _copy_bytes(record: RestoreRecord, job: CopyJob) -> None:
    started, ended = record.started, record.ended
    names = [*(["key.age"] if started.wrapped_key else []), f"planned/{started.planned.name}"]
    names += ["started.json", *([f"written/{ended.written.name}", "ended.json"] if ended else [])]
    for key in (prefix_of(started.name) + name for name in names):
        create_key(job.to, key, read_key(record.store, key, MAX_INDEX_BYTES))


def _write_anew(
    record: RestoreRecord, there: RestoreRecord | None, choice: ChosenKeys, job: CopyJob
) -> None:
    started, ended, to = record.started, record.ended, job.to
    prefix, signer = prefix_of(started.name), choice.signer
    signer = signer and signer.in_cluster(started.cluster.id)
    recipients = choice.recipients or record.recipients()
    if there and there.started.wrapped_key and there.recipients() != recipients:
        to.delete(f"{prefix}started.json")  # The earlier run had another key for the passphrase.
        there = None

    def put(folder: str, blob: Blob) -> Blob:
        for left in list(to.list(prefix + folder)):  # By an interrupted run.
            to.delete(left.key)
        if not choice.recipients:
            data = read_key(record.store, prefix + folder + blob.name, blob.size)
            return put_blob(to, prefix + folder, blob.name, data)
        lines = record.lines(folder, blob, job.keys.keyring)
        return put_packed(to, prefix + folder, "index", lines, recipients)

    if there is None:
        changes: dict[str, object] = {
            "planned": put("planned/", started.planned),
            "recipients": recipients.public_keys,
        }
        to.delete(f"{prefix}key.age")
        wrapped = recipients.wrapped_key
        changes["wrapped_key"] = put_blob(to, prefix, "key.age", wrapped) if wrapped else None
        put_part(to, started.name, started.model_copy(update=changes), signer)
    if ended:
        written = put("written/", ended.written)
        put_part(to, started.name, ended.model_copy(update={"written": written}), signer)


def copy_retirements(job: CopyJob, signers: dict[str | None, Signer]) -> None:
    """Copy the trusted retirements. `signers` has who signed each copied cluster's backups anew."""
    store, keyring = job.keys.store, job.keys.keyring
    for key, retirement in read_retirements(store, None):
        name = retirement.cluster_name
        problem = judge_signature(store, keyring, retirement.signature, name).problem
        if has_key(job.to, key) or (problem and job.keys.must_be_signed):
            continue
        if name in signers:
            put_retirement(job.to, retirement, signers[name], key)
        else:
            create_key(job.to, key, read_key(store, key, MAX_RECORD_BYTES))
