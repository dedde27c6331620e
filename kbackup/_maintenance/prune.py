"""Removing what a retention policy does not keep."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Literal

from kbackup._archive import layout
from kbackup._archive.clock import TOLERANCE, store_time
from kbackup._archive.commits import Commit
from kbackup._archive.envelope import NewerFormatError
from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.reader import Timeline
from kbackup._archive.overview import Overview
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.restores import keys_by_restore, prefix_of
from kbackup._backups.shrinkage.series import Summary, losses_of
from kbackup._base.errors import DamagedError, NotFoundError, StoreError
from kbackup._base.text import counted
from kbackup._base.times import now, timestamp
from kbackup._maintenance.debris import abandoned, attempts_in, why_abandoned
from kbackup._maintenance.declines import before_declines, not_comparable
from kbackup._maintenance.delete import (
    delete_backup,
    delete_keys,
    delete_record,
    hidden_versions,
    own_keys,
    refuse_locked,
    remove_volume_data,
)
from kbackup._maintenance.drill_records import DrillRecords
from kbackup._maintenance.lock_extension import Outcome, ToKeepLocked, extend_locks
from kbackup._maintenance.log_pruning import choose_cut, kept_keys
from kbackup._maintenance.restore_records import RestoreRecords
from kbackup._maintenance.retention import Contender, Ruling, judge, judge_verified
from kbackup._maintenance.verify import first_problem
from kbackup._maintenance.volume_data import StoredVolumes, UncheckedError, being_written
from kbackup._model.retention_policy import Policy
from kbackup._results.pruning import Pruned
from kbackup._volumes.locks import refuse_pruning
from kbackup._volumes.repositories import all_snapshots, folder_of
from kbackup.stores import KeyArchivedError, KeyLockedError, Store, StoredKey
from kbackup.stores._view import refuse_view


class Pruner:
    """One run of prune over a store. Making one lists the store."""

    def __init__(
        self,
        store: Store,
        look: Callable[[], Overview],
        is_chosen: Callable[[Overview, Brief], bool],
        policy: Policy,
        dry_run: bool,
        volumes: StoredVolumes,
    ) -> None:
        refuse_view(store)
        self._store, self._policy, self._dry_run = store, policy, dry_run
        self._volumes = volumes
        self._deleted: list[Record] = []
        self._kept: list[Record] = []
        """The chosen backups that stay for a rule's sake, and so stay locked."""
        # In this order, whoever wrote a snapshot is found among the attempts or the commits.
        self._snapshots = all_snapshots(store)
        self._attempts, self._restore_keys = attempts_in(store), keys_by_restore(store)
        self.overview = look()
        self._keyring = self.overview.checking or Keyring(allow_unsigned=True)
        self._chooses = partial(is_chosen, self.overview)
        self.commits = self.overview.commits(self._to_read)
        self._unreadable = self.overview.unreadable
        self._present = self._read_clock(self._attempts)
        self._restores = RestoreRecords(
            store, self._restore_keys, self._present, self.overview.checking
        )
        self._drills = DrillRecords(store, self._keyring, self.chosen.values(), self._present)

    def _to_read(self) -> list[Brief]:
        """Return the backups whose records must be read: every series with a chosen backup.

        Nothing is deleted on the basis of a hint alone.
        """
        self._briefs = {each.name: each for each in self.overview.briefs()}
        self.chosen = {name: each for name, each in self._briefs.items() if self._chooses(each)}
        series = set(map(self.overview.series_of, self.chosen.values()))
        # Any backup may need a restic snapshot.
        return [
            each
            for each in self._briefs.values()
            if self._snapshots or self.overview.series_of(each) in series
        ]

    def _series_of(self, brief: Brief) -> tuple[str, str]:
        return self.overview.series_of(brief), self.overview.owner_of(brief)

    def _is_chosen(self, record: Record) -> bool:
        return record.name in self.chosen

    def run(self) -> Iterator[Pruned]:
        entries = list(map(self._with_series, self._remove()))
        # Last, since restic can free a repository's unused data only while it has no lock.
        outcomes = {} if self._dry_run else extend_locks(self._store, self._to_keep_locked)
        for entry in entries:
            yield from _with_lock(entry, outcomes.pop(entry.name, None))
        for name, outcome in outcomes.items():
            if isinstance(outcome, StoreError):
                yield Pruned(name=name, action="fail", reason=_not_extended(outcome))

    def _with_series(self, entry: Pruned) -> Pruned:
        """Give a backup's row the series that `status` shows, which goes by the cluster's name."""
        if entry.series and (brief := self._briefs.get(entry.name)):
            return entry.model_copy(update={"series": self.overview.series_of(brief)})
        return entry

    def _remove(self) -> Iterator[Pruned]:
        # Each of the clusters that share a name has the quotas to itself.
        series: dict[tuple[str, str], list[Commit]] = defaultdict(list)
        for commit in sorted(self.commits, key=lambda each: each.record.created, reverse=True):
            if commit.record.contents:
                series[self._series_of(self._briefs[commit.record.name])].append(commit)
            elif self._is_chosen(commit.record):
                self._kept.append(commit.record)
                yield self._prune_log(commit.record)
        remaining = set(self.overview.names)
        for members in series.values():
            for entry in self._prune_series(members):
                if entry.action == "delete":
                    remaining.discard(entry.name)
                yield entry
        for entry, keys in self._restores.to_prune(remaining, self._chooses, self._policy):
            yield self._carry_out(
                entry, keys, entry.name, partial(delete_record, self._store, keys)
            )
        for entry, keys in self._drills.to_prune():
            yield self._carry_out(entry, keys, entry.name, partial(delete_keys, self._store, keys))
        yield from self._left_alone()
        in_use = {commit.record.prefix for commit in self.commits}
        unread = set(self.overview.names) - {commit.record.name for commit in self.commits}
        unread |= {commit.record.name for commit in self.commits if commit.record.is_moved}
        in_use |= {f"{layout.DATA}{name}/" for name in unread}
        given_up = abandoned(self._attempts, in_use, self._present)
        for prefix, keys in given_up.items():
            entry = Pruned(name=prefix, action="delete", reason=why_abandoned(prefix))
            yield self._carry_out(entry, keys, prefix, partial(delete_keys, self._store, keys))
        if self._deleted and not self._dry_run:
            for reason in remove_volume_data(self._store, self._deleted, self._volumes):
                yield Pruned(name=layout.VOLUMES, action="fail", reason=reason)
        yield from self._sweep(self._attempts.keys() - in_use - given_up.keys())

    def _left_alone(self) -> Iterator[Pruned]:
        for each in self._unreadable:
            yield Pruned(name=each.name, action="keep", reason=str(each.error))
        for other in self.overview.untrusted:
            if self._chooses(other.brief):
                reason = f"{other.problem}, so only `delete` or --allow-unsigned removes it"
                yield _entry(other.record, "keep", reason)

    def _to_keep_locked(self) -> Iterator[ToKeepLocked]:
        """Yield what retention keeps. Without a rule, that is only what always stays."""
        policy = Policy(keep_last=1) if self._policy.is_empty else self._policy
        for record in self._kept:
            files = partial(self._kept_files, record, policy)
            yield ToKeepLocked(
                record.name, layout.commit_key(record.name), files, record.volumes or ()
            )
        chosen = set()

        def choose(restore: Brief) -> bool:
            if self._chooses(restore):
                chosen.add(restore.name)
            return restore.name in chosen

        kept = {*(self.overview.names - self.chosen.keys()), *(each.name for each in self._kept)}
        going = {entry.name for entry, _ in self._restores.to_prune(kept, choose, policy)}
        for name in sorted(chosen):
            if (prefix := prefix_of(name)) not in going:
                first = f"{prefix}started.json"
                keys = (each.key for each in self._restore_keys[name] if each.key != first)
                needed = [key for key in keys if not key.startswith(f"{prefix}alive/")]
                yield ToKeepLocked(prefix, first, needed.copy)
        yield from self._drills.to_keep_locked()

    def _kept_files(self, record: Record, policy: Policy) -> list[str] | None:
        if record.contents:
            return [record.prefix + blob.name for blob in record.blobs]
        try:
            timeline = Timeline(BackupReader(self._store, record, self._keyring))
            is_held = self._restores.why_needed(record)
            return kept_keys(timeline, None if is_held else policy, self._present)
        except (DamagedError, NewerFormatError, KeyArchivedError):
            return None

    def _sweep(self, running: set[str]) -> Iterator[Pruned]:
        """Remove the restic snapshots that failed backups and failed deletions have left."""
        busy = being_written(each.key for prefix in running for each in self._attempts[prefix])
        records = [*(c.record for c in self.commits), *(u.record for u in self.overview.untrusted)]
        used = [(data, record) for record in records for data in record.volumes or ()]
        needed = {data.snapshot for data, _ in used}
        own = {data.repository for data, record in used if self._is_chosen(record)}
        foreign = {data.repository for data, _ in used} - own
        for name, ids in sorted(self._snapshots.items()):
            if name in foreign or not (unused := ids - needed):
                continue
            what = f"{counted(len(unused), 'restic snapshot')} that no backup has"
            if name in busy or self._unreadable:
                why = "a backup may be under way" if name in busy else "a record is unreadable"
                yield Pruned(name=folder_of(name), action="keep", reason=f"{what}, but {why}")
                continue
            try:
                if self._dry_run:
                    refuse_pruning(self._store, name, unused)
                if self._dry_run or self._volumes.sweep(name, unused):
                    yield Pruned(name=folder_of(name), action="delete", reason=what)
            except KeyLockedError as error:
                yield Pruned(name=folder_of(name), action="locked", reason=f"{what}, but {error}")
            except (UncheckedError, StoreError) as error:
                yield Pruned(name=folder_of(name), action="keep", reason=f"{what}. {error}")

    def _read_clock(self, attempts: Mapping[str, list[StoredKey]]) -> datetime:
        """Return the store's time. A key that was just written saves asking for it."""
        newest = max((key.modified for keys in attempts.values() for key in keys), default=now())
        if self._dry_run or abs(now() - newest) <= TOLERANCE:
            return now()
        return store_time(self._store)

    def _prune_series(self, members: list[Commit]) -> Iterator[Pruned]:
        reader = [BackupReader(self._store, commit.record, self._keyring) for commit in members]
        candidates = [self._candidate(each, self._is_chosen(each.record)) for each in members]
        rulings = judge(candidates, self._policy, self._present)
        # A backup that cannot be verified from here does not lose its lock for that.
        wanted = set(self._wanted(candidates, rulings))
        if not all(ruling.keep for ruling in rulings):
            candidates = self._with_losses(candidates, reader)

            def verify(at: int) -> str:
                problem = first_problem(reader[at], reader[at].record.blobs)
                problem = problem or self._volumes.why_unreliable(reader[at].record)
                candidates[at] = candidates[at]._replace(problem=problem)
                return problem

            rulings = judge_verified(candidates, self._policy, self._present, verify)
            wanted.update(self._wanted(candidates, rulings))
        self._kept += [members[at].record for at in sorted(wanted) if rulings[at].keep]
        for commit, ruling in zip(members, rulings, strict=True):
            record = commit.record
            if not self._is_chosen(record):
                continue
            entry = _entry(record, "keep" if ruling.keep else "delete", ruling.reason)
            if ruling.keep:
                yield entry
            else:
                yield self._delete(record, entry)

    def _wanted(self, candidates: list[Contender], rulings: list[Ruling]) -> Iterator[int]:
        """Yield the positions of those that stay for a reason, and not for want of a rule."""
        for at, (each, ruling) in enumerate(zip(candidates, rulings, strict=True)):
            has_reason = not self._policy.is_empty or ruling.relied_on or each.held or each.expires
            if ruling.keep and each.chosen and not each.problem and has_reason:
                yield at

    def _delete(self, record: Record, entry: Pruned) -> Pruned:
        try:
            self._volumes.check_reach(record)
        except UncheckedError as error:
            return _entry(record, "fail", f"its volume data could not go with it. {error}")
        keys = [layout.commit_key(record.name), *own_keys(self._store, record.prefix)]
        remove = partial(delete_backup, self._store, record.name, record.attempt)
        entry = self._carry_out(entry, keys, record.prefix, remove)
        if entry.action == "delete" and record.volumes:
            self._deleted.append(record)
        return entry

    def _candidate(self, commit: Commit, chosen: bool) -> Contender:
        record = commit.record
        assert record.contents
        problem = commit.wrong_date(self._present)
        if not self._has_all_files(record):
            problem = "some of its files are missing; see `verify`"
        complete, losses = record.contents.complete, record.losses or ()
        held = self._restores.why_needed(record)
        return Contender(record.created, complete, record.expires, losses, problem, chosen, held)

    def _with_losses(
        self, candidates: list[Contender], reader: list[BackupReader]
    ) -> list[Contender]:
        """Add declines, and the losses of backups that were not compared when written."""
        result = list(candidates)
        # Safety backups each hold other objects, so a smaller one has lost nothing.
        compared = [
            at
            for at, each in enumerate(candidates)
            if not (each.problem or reader[at].record.safety)
        ]
        summaries = [Summary.of(reader[at]) for at in compared]
        for at, losses in zip(compared, losses_of(summaries, self._present), strict=True):
            result[at] = result[at]._replace(losses=losses)
        held = not_comparable(summaries, self._present) | before_declines(summaries, self._present)
        for position, reason in held.items():
            result[compared[position]] = result[compared[position]]._replace(held=reason)
        return result

    def _has_all_files(self, record: Record) -> bool:
        listed = (
            d.snapshot in self._snapshots.get(d.repository, ())
            for d in record.volumes or ()
            if d.repository
        )
        if not all(listed) and self._volumes.missing(record):
            return False
        expected = {(record.prefix + blob.name, blob.size) for blob in record.blobs}
        if expected <= {(each.key, each.size) for each in self._attempts.get(record.prefix, ())}:
            return True
        # It may have been committed since the attempts were listed.
        return expected <= {(each.key, each.size) for each in self._store.list(record.prefix)}

    def _prune_log(self, record: Record) -> Pruned:
        if reason := self._restores.why_needed(record):  # The restored moment may be encrypted.
            return _entry(record, "keep", reason)
        try:
            timeline = Timeline(BackupReader(self._store, record, self._keyring))
            cut = choose_cut(timeline, self._policy, self._present)
        except (DamagedError, NewerFormatError, KeyArchivedError) as error:
            return _entry(record, "keep", str(error))
        if isinstance(cut, str):
            return _entry(record, "keep", f"it is continuous, and its first base stays: {cut}")
        reason = f"changes before {timestamp(cut.before)} are removed; the backup stays"
        reason += ", and so do later changes that are still locked" if cut.is_short else ""
        return self._carry_out(_entry(record, "delete", reason), cut.keys, record.prefix, cut.make)

    def _carry_out(
        self, entry: Pruned, keys: list[str], prefix: str, remove: Callable[[], object]
    ) -> Pruned:
        try:
            if self._dry_run:
                refuse_locked(self._store, entry.name, keys)
                return entry
            remove()
        except NotFoundError:
            pass  # Another prune was quicker.
        except StoreError as error:
            action = "locked" if isinstance(error, KeyLockedError) else "fail"
            return entry.model_copy(update={"action": action, "reason": str(error)})
        hidden = hidden_versions(self._store, prefix) if prefix.endswith("/") else 0
        return entry.model_copy(update={"hidden_versions": hidden})


def _with_lock(entry: Pruned, outcome: Outcome | None) -> Iterator[Pruned]:
    """Yield a row with what became of its lock. A failure takes the place of a `keep` row."""
    if not isinstance(outcome, StoreError):
        yield entry.model_copy(update={"locked_until": outcome}) if outcome else entry
        return
    if entry.action != "keep":
        yield entry
    failure = {"action": "fail", "reason": _not_extended(outcome), "hidden_versions": 0}
    yield entry.model_copy(update=failure)


def _not_extended(error: StoreError) -> str:
    return f"it stays, but its lock could not be extended. {error}"


def _entry(record: Record, action: Literal["keep", "delete", "fail"], reason: str) -> Pruned:
    return Pruned(
        name=record.name, action=action, reason=reason, series=record.series, created=record.created
    )
