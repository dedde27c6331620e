"""Copying all of a store, in a way that can be run again."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from kbackup._archive.commits import Commit, is_deleted, read_record
from kbackup._archive.encryption import EncryptionChoiceError
from kbackup._archive.keys.signers import Signer
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.reader import BackupReader
from kbackup._archive.restores import RestoreRecord, keys_by_restore, prefix_of, read_restores
from kbackup._archive.signatures import signing_began
from kbackup._archive.versions import Hidden
from kbackup._backups.hidden import hidden_among
from kbackup._base.errors import Error, NotFoundError, StoreError, UsageError
from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._maintenance.copying.backup import BackupCopy, CopyJob, about_damage
from kbackup._maintenance.copying.earlier import extend_log, refuse_other
from kbackup._maintenance.copying.records import copy_restore, copy_retirements
from kbackup._results.copies import Copied, Copies, named_reason
from kbackup._volumes.local import ResticError
from kbackup.stores import KeyArchivedError, KeyLockedError, open_store

_NOT_VOUCHED_FOR = (
    "it is copied, but NOT SIGNED: nothing shows that it is from before signing began"
)


def copy_store(wanted: Wanted, job: CopyJob) -> Copies:
    """Copy the wanted backups, newest first, and then the records that belong to them."""
    store = job.keys.store
    if store.url == job.to.url:
        raise UsageError("A store cannot be copied into itself. Give another folder or prefix.")
    overview = Overview(store)
    # Hints could hide a backup, and every record is needed in any case.
    overview.commits(overview.briefs)
    commits = overview.commits(lambda: overview.briefs(wanted))
    hidden = hidden_among(store, wanted, job.keys.keyring, with_files=True)
    if not (commits or overview.unreadable or hidden):
        others = overview.other_clusters(wanted)
        raise NotFoundError(f"There are no backups{wanted} to copy in {store.url}.{others}")
    lost = {each.name: each for each in reversed(hidden)}
    # A log may have gone on since it was damaged.
    present = [e for e in commits if e.record.name not in lost or not e.record.contents]
    copier = _StoreCopier(job, present, hidden)
    copier.refuse_readable_secrets()
    items = [_recover(each, job) for each in lost.values()]
    unreadable = (each for each in overview.unreadable if each.name not in lost)
    items += (Copied(name=each.name, action="fail", reason=str(each.error)) for each in unreadable)
    items += (e for e in copier.backups() if e.name not in lost or e.action != "present")
    if not (job.is_filtered or wanted.labels):
        items += copier.restores(bool(wanted.cluster_name))
        copy_retirements(job, copier.signers)
    job.finish()
    if all(each.action == "skip" for each in items):
        raise NotFoundError(f"Nothing was copied. {named_reason(items[0])}")
    return Copies(store=job.to.url, items=tuple(items))


def _recover(hidden: Hidden, job: CopyJob) -> Copied:
    """Copy a locked backup that was tampered with from the bucket as it was."""
    view = open_store(hidden.url)
    keys, volumes = replace(job.keys, store=view), job.volumes.in_store(view)
    if job.keys.must_be_signed:
        keys.keyring.signed_stores.add(view.url)
    commit = Commit(read_record(view, hidden.name), hidden.stored)
    (result,) = _StoreCopier(replace(job, keys=keys, volumes=volumes), [commit]).backups()
    when = f"it is taken as of {timestamp(hidden.as_of, precise=True)}, since {hidden.what}"
    return result.model_copy(update={"reason": result.reason or when})


class _StoreCopier:
    def __init__(self, job: CopyJob, commits: list[Commit], hidden: Iterable[Hidden] = ()) -> None:
        self._job, self._commits = job, commits
        self.signers: dict[str | None, Signer] = {}
        keys = job.keys
        for commit in commits:
            with contextlib.suppress(Error):  # It is reported in its turn.
                if commit.record.wrapped_key and not keys.keyring.known_passphrase:
                    BackupCopy(commit.record, commit.record.name, job)  # It may ask for that.
        self._signing_began = signing_began(
            keys.store, keys.keyring, [*commits, *(Commit(e.record, e.stored) for e in hidden)]
        )

    def _may_vouch(self, stored: datetime, is_signed: bool) -> bool:
        """Return whether an untrusted record may be from before signing, and so not planted."""
        return not is_signed and (self._signing_began is None or stored < self._signing_began)

    def _plan(self, commit: Commit) -> BackupCopy:
        may_vouch = self._may_vouch(commit.stored, commit.record.signature is not None)
        return BackupCopy(commit.record, commit.record.name, self._job, may_vouch)

    def refuse_readable_secrets(self) -> None:
        for commit in (each for each in self._commits if not each.record.recipients):
            try:
                self._plan(commit).refuse_readable_secrets()
            except Error as error:
                if isinstance(error, EncryptionChoiceError):
                    raise

    def backups(self) -> Iterator[Copied]:
        for commit in self._commits:
            record = commit.record
            self._job.meter.advance(0, record.name)
            result = _reporting(record.name, partial(self._copy, commit))
            is_gone = result.action == "fail" and is_deleted(self._job.keys.store, record)
            yield (
                Copied(name=record.name, action="skip", reason="it was deleted meanwhile")
                if is_gone
                else result
            )

    def _copy(self, commit: Commit) -> Copied:
        job, record = self._job, commit.record
        done = partial(Copied, name=record.name)
        if job.is_filtered and ((record.safety and not record.rescued) or not record.contents):
            return done(action="skip", reason="a safety or continuous backup is copied only whole")
        copy = self._plan(commit)
        if job.is_filtered:
            try:
                _ = copy.part
            except (NotFoundError, UsageError) as error:
                return done(action="skip", reason=str(error))
        if signer := copy.choice.signer:
            self.signers[record.cluster_name] = signer
        try:
            there = read_record(job.to, record.name)
        except NotFoundError:
            copy.refuse_readable_secrets()
            if problem := copy.write()[1]:
                return done(action="fail", reason=f"It was copied, but {problem}")
            is_left = copy.reader.verdict.problem and job.keys.must_be_signed and not signer
            return done(action="copy", reason=_NOT_VOUCHED_FOR if is_left else "")
        keyring = job.keys.keyring.with_keys(passphrase=job.keys.passphrase)
        reader = BackupReader(job.to, there, keyring)
        refuse_other(copy, reader)
        added, problems = (0, []) if record.contents else extend_log(copy, reader)
        if problems:
            return done(action="fail", reason=f"It was extended, but {about_damage(problems)}")
        if added:
            return done(action="copy", reason=f"its copy gained {counted(added, 'segment')}")
        return done(action="present")

    def restores(self, is_of_one_cluster: bool) -> Iterator[Copied]:
        store = self._job.keys.store
        keys, ids = keys_by_restore(store), {each.record.source.id for each in self._commits}
        records, unreadable = read_restores(store, keys)
        for name, problem in unreadable.items():
            yield Copied(name=prefix_of(name), action="fail", reason=problem)

        def copy(record: RestoreRecord) -> Copied:
            started = record.started
            stored = max(each.modified for each in keys[started.name])
            may_vouch = self._may_vouch(stored, started.signature is not None)
            has_written = copy_restore(record, self._job, may_vouch)
            return Copied(name=prefix_of(started.name), action="copy" if has_written else "present")

        for record in records:
            if not is_of_one_cluster or record.started.cluster.id in ids:
                yield _reporting(prefix_of(record.started.name), partial(copy, record))


def _reporting(name: str, copy: Callable[[], Copied]) -> Copied:
    """Turn the failure of one copy into its row. A store that fails ends the run."""
    try:
        return copy()
    except Error as error:
        is_own = isinstance(error, KeyArchivedError | KeyLockedError | ResticError)
        if isinstance(error, StoreError) and not is_own:
            raise
        return Copied(name=name, action="fail", reason=str(error))
