"""Telling who made each change: a restore, a user, or whoever began a cascade of deletions."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from kbackup._archive.reader import BackupReader
from kbackup._archive.restores import Result, keys_by_restore, read_restores
from kbackup._base.errors import Error
from kbackup._history.audit import AuditLog, requests_of
from kbackup._history.steps import LogStep
from kbackup._kube.identity import CRD, NAMESPACE, Key
from kbackup._kube.manifests import Manifest
from kbackup._kube.metadata import DEFAULT_MANAGER
from kbackup._model.results import is_same_cluster
from kbackup._results.log import LoggedChange
from kbackup._rules.fingerprint import Fingerprinter

# How long after a restore's end a watcher may receive its last write.
_DELAY = timedelta(seconds=30)


@dataclass(frozen=True)
class Authors:
    """Whose changes are wanted. A change must be by one of the managers, and one of the users."""

    managers: tuple[str, ...] = ()
    users: tuple[str, ...] = ()

    def made(self, change: LoggedChange) -> bool | None:
        """Return whether they made a change, or None if that is not known."""
        by_manager, by_user = self._by_manager(change), self._by_user(change)
        return False if False in (by_manager, by_user) else by_manager and by_user

    def _by_manager(self, change: LoggedChange) -> bool | None:
        if not self.managers or (change.restore and _is_among(change.restore, self.managers)):
            return True
        if not change.manager:
            return None
        verdicts = {_is_among(name, self.managers) for name in change.manager.split(", ")}
        return verdicts.pop() if len(verdicts) == 1 else None

    def _by_user(self, change: LoggedChange) -> bool | None:
        if not (self.users and change.user):
            return None if self.users else True
        return any(
            _is_among(name, self.users) for name in (change.user, *change.user.split(" as "))
        )

    def __str__(self) -> str:
        return " and ".join(filter(None, map(" or ".join, (self.managers, self.users))))


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def link_cascades(steps: list[LogStep]) -> None:
    """Give each deletion that followed from another one its cause.

    Watches of two types keep no order between them, so revisions decide.
    """
    removals = [s for s in steps if s.removes and s.transition.revision.isdecimal()]
    began: dict[str, LogStep] = {}
    emptying: dict[Key, LogStep] = {}
    for step in sorted(removals, key=lambda each: int(each.transition.revision)):
        key, type = step.transition.key, step.transition.entry.type
        holders = Key.of(NAMESPACE, key.namespace), Key.of(CRD, type.id)
        causes = [began.get(step.uid), *map(emptying.get, holders)]
        if step.owners and all(owner in began for owner in step.owners):
            causes.append(began[step.owners[-1]])
        if cause := next(filter(None, causes), None):
            step.cause = cause.cause or cause
        if step.uid:
            began.setdefault(step.uid, step)
        if step.transition.after:
            emptying[key] = step
        else:
            emptying.pop(key, None)


def credit_users(steps: list[LogStep], log: AuditLog, wanted: Authors) -> None:
    for step, request in requests_of((each for each in steps if not each.cause), log):
        step.credit(user=request.user)
        # A script may give its field manager's name only where a request has one.
        if step.change and not step.change.manager and _is_among(request.manager, wanted.managers):
            step.credit(manager=request.manager)


def credit_cascades(steps: list[LogStep]) -> None:
    for step in steps:
        if step.cause and (first := step.cause.change) and step.change and not step.change.restore:
            step.credit(manager=first.manager, user=first.user, restore=first.restore)


def credit_restores(
    steps: list[LogStep], reader: BackupReader, read: Callable[[LogStep], Manifest | None]
) -> None:
    """Name the restore behind each of its writes, which carry the saved field managers.

    `read` returns the object as a step left it.
    """
    by_key: dict[Key, list[LogStep]] = defaultdict(list)
    for step in (each for each in steps if each.change):
        by_key[step.transition.key].append(step)
        if step.is_pending:  # Its record may be in another store.
            step.credit(manager=DEFAULT_MANAGER)
    if not by_key:
        return
    fingerprint = Fingerprinter()

    def is_last_write(step: LogStep, result: Result) -> bool:
        if result.left == "deleted" or step.removes or step.uid != result.uid:
            return step.removes and step.uid == result.uid
        manifest = None if step.is_pending else read(step)
        return manifest is not None and fingerprint.recognises(
            result.key, manifest, result.fingerprint
        )

    times = [step.transition.time for step in steps]
    for name, start, end, results in restores_between(reader, min(times), max(times)):
        for result in results:
            for step in (
                s for s in by_key.get(result.key, ()) if start <= s.transition.time <= end
            ):
                is_last = is_last_write(step, result)
                if is_last or step.is_pending or (step.removes and result.action == "replace"):
                    step.credit(manager=DEFAULT_MANAGER, restore=name)
                if is_last:
                    break


def restores_between(
    reader: BackupReader, since: datetime, until: datetime
) -> Iterator[tuple[str, datetime, datetime, list[Result]]]:
    """Yield the readable, finished restores into the backup's cluster that touch a span."""
    with contextlib.suppress(Error):
        listed = keys_by_restore(reader.store)
        recent = [
            n for n, keys in listed.items() if max(k.modified for k in keys) + _DELAY >= since
        ]
        for record in read_restores(reader.store, recent, reader.keyring)[0]:
            started, ended = record.started, record.ended
            is_here = is_same_cluster(started.cluster, reader.record.source)
            if ended and is_here and started.started <= until:
                with contextlib.suppress(Error):
                    results = record.results(reader.keyring) or []
                    yield started.name, started.started, ended.ended + _DELAY, results
