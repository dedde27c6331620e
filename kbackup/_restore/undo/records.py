"""Choosing the restores that an undo takes back."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.restores import (
    RestoreRecord,
    has_begun,
    keys_by_restore,
    prefix_of,
    read_elsewhere,
    read_restore,
    read_restores,
)
from kbackup._archive.signatures import how_to_accept, must_be_signed
from kbackup._base.errors import (
    DamagedError,
    EncryptionError,
    NotFoundError,
    SignatureError,
    UsageError,
)
from kbackup._base.times import timestamp
from kbackup._kube.identity import Key
from kbackup._model.results import UNFINISHED, Source, is_same_cluster
from kbackup._restore.liveness import refuse_if_running
from kbackup._restore.target import described
from kbackup._restore.trusting import refuse_impostor
from kbackup.stores import Store, StoredKey


class Chosen(NamedTuple):
    """The restores to take back, newest first, and what the user should know of them."""

    records: list[RestoreRecord]
    warnings: list[str]
    undos: list[RestoreRecord]
    """The earlier undos of the newest restore, except those that were undone themselves."""
    taken_back: dict[str, set[Key]]
    """For each earlier run, the objects that an incomplete undo has finished with."""
    is_doubtful: bool = False
    """True if the records are not trusted, and the caller has accepted that."""


def choose_restores(store: Store, name: str | None, target: Source, keyring: Keyring) -> Chosen:
    """Choose a restore, by default the cluster's last, and the stopped runs before it."""
    keys = keys_by_restore(store)
    # The flag accepts the named record, and the runs that it went on with only if it needs that.
    is_accepted = name is not None and _needs_accepting(read_restore(store, name), keyring)
    records, unreadable = read_restores(store, keys, None if is_accepted else keyring)
    here = [each for each in records if is_same_cluster(each.started.cluster, target)]
    if name is None:
        # Never an undo, so that running undo twice redoes nothing.
        last = next((each for each in here if not each.started.undoes), None)
        for other in sorted(keys.keys() - {each.started.name for each in records}):
            if last is None or min(key.modified for key in keys[other]) > last.started.started:
                _refuse_if_it_may_be_last(store, other, keys[other], unreadable.get(other), target)
        if last is None:
            raise NotFoundError(f"{store.url} has no record of a restore into {target.name}.")
        last = _before_idle_retries(last, here, keyring)
    else:
        last = next((each for each in records if each.started.name == name), None)
        if last is None:
            raise DamagedError(f"The record of {name} changed while it was read. Try again.")
        _refuse_other_cluster(last, target)
    chosen = _with_earlier_runs(last, here, keyring, _undos_of(last, here, keyring))
    for each in (*chosen.records, *chosen.undos):
        refuse_impostor(store, keyring, each.started.name, each.started.signature, target)
    _refuse_running(chosen.records, here, keyring)
    return chosen._replace(is_doubtful=is_accepted)


def _needs_accepting(record: RestoreRecord, keyring: Keyring) -> bool:
    """Return whether it takes --allow-unsigned to undo this restore. Without that, refuse it."""
    problem, started = record.verdict(keyring).problem, record.started
    if not (problem and must_be_signed(record.store, keyring)):
        return False
    if keyring.allow_unsigned:
        return True
    raise SignatureError(
        f"Nothing was undone. The record of {started.name} is not trusted: {problem}. "
        f"{how_to_accept(started.signature, 'undo')}"
    )


def _before_idle_retries(
    last: RestoreRecord, here: list[RestoreRecord], keyring: Keyring
) -> RestoreRecord:
    """Go back from failed retries that wrote nothing to the unfinished run that they repeated."""
    for earlier in here[here.index(last) + 1 :]:
        is_repeated = earlier.started.backup == last.started.backup and not earlier.started.undoes
        if not is_repeated or earlier.outcome == "complete":
            break
        if last.outcome != "partial" or not _wrote_nothing(last, keyring):
            break
        last = earlier
    return last


def _refuse_if_it_may_be_last(
    store: Store, name: str, keys: list[StoredKey], problem: str | None, target: Source
) -> None:
    """Refuse to pass over a newer restore whose record cannot be read here."""
    files = {each.key.removeprefix(prefix_of(name)) for each in keys}
    if "elsewhere.json" in files:
        found = read_elsewhere(store, name)
        if is_same_cluster(found.cluster, target):
            raise UsageError(
                f"The last restore is {name}, whose record is in {found.store}. "
                "Pass that as --store, or name the restore to undo."
            )
    # One that was killed before its start was stored has written nothing.
    elif problem or has_begun(name, keys):
        problem = problem or "The start of its record is missing."
        raise DamagedError(f"The last restore may be {name}. {problem} Name the one to undo.")


def _refuse_other_cluster(record: RestoreRecord, target: Source) -> None:
    started = record.started
    if not is_same_cluster(started.cluster, target):
        raise UsageError(
            f"{started.name} was made in {described(started.cluster)} with the id "
            f"{started.cluster.id[:8]}, not in {described(target)} with the id {target.id[:8]}. "
            "Choose that cluster with --context."
        )


def _undos_of(
    run: RestoreRecord, here: list[RestoreRecord], keyring: Keyring
) -> list[RestoreRecord]:
    """Return the undos of a run, alone or with its reruns, except those that were undone."""
    taken_back = {each.started.undoes for each in here}
    names = {run.started.name}
    for later in here[: here.index(run)] if run.outcome != "complete" else ():
        if later.started.name in taken_back and later.started.backup == run.started.backup:
            together = _with_earlier_runs(later, here, keyring, []).records
            names |= {later.started.name} if run in together else set()
    return [r for r in here if r.started.undoes in names and r.started.name not in taken_back]


def _with_earlier_runs(
    last: RestoreRecord, here: list[RestoreRecord], keyring: Keyring, undos: list[RestoreRecord]
) -> Chosen:
    started = last.started
    earlier = [each for each in here if each.started.started < started.started]
    undone = {each.started.undoes for each in earlier if each.outcome == "complete"}
    chosen = Chosen([last], [f"This undoes {_told(last)}."], undos, {})
    if done := next((each for each in undos if each.outcome == "complete"), None):
        chosen.warnings.append(
            f"{done.started.name} has undone it already. To undo an earlier restore, name that "
            "one; `kbackup restores` lists them."
        )
    for position, record in enumerate(earlier):
        other, is_same_backup = record.started, record.started.backup == started.backup
        if is_same_backup and record.outcome == "partial" and _wrote_nothing(record, keyring):
            continue
        is_finished = record.is_finished and not _left_half_overwritten(record, chosen, keyring)
        if other.name in undone or is_finished:
            if not is_same_backup:
                continue
            if other.name not in undone and record.outcome == "partial":
                chosen.warnings.append(f"The partial {other.name} before it is not taken back.")
            break
        follows = position == len(chosen.records) - 1
        if _was_continued(record, chosen.records, follows, keyring):
            chosen.records.append(record)
            own = (each for each in here if each.started.undoes == other.name)
            chosen.taken_back[other.name] = finished_by(own, keyring)
            chosen.warnings.append(
                f"It also undoes the run that this went on with, {_told(record)}."
            )
        elif follows or is_same_backup:
            chosen.warnings.append(
                f"{other.name} was stopped before its end, and is not taken back. "
                "Name it to undo it too."
            )
    return chosen


def finished_by(undos: Iterable[RestoreRecord], keyring: Keyring) -> set[Key]:
    results = (result for each in undos for result in each.results(keyring) or ())
    return {each.key for each in results if each.action not in UNFINISHED}


def _wrote_nothing(record: RestoreRecord, keyring: Keyring) -> bool:
    return all(each.left == "untouched" for each in record.results(keyring) or ())


def _left_half_overwritten(record: RestoreRecord, chosen: Chosen, keyring: Keyring) -> bool:
    """Return whether a partial run failed midway in a claim that the next run overwrote."""
    later = chosen.records[-1]
    if record.outcome != "partial" or record.started.backup != later.started.backup:
        return False
    again = {*record.intents(keyring).overwritten} & {*later.intents(keyring).overwritten}
    failed = (r for r in record.results(keyring) or () if r.action in UNFINISHED)
    return any(each.key in again and each.left != "untouched" for each in failed)


def _was_continued(
    record: RestoreRecord, later: list[RestoreRecord], follows: bool, keyring: Keyring
) -> bool:
    """Return whether the later runs took up the work of this stopped one."""
    own, rerun = record.started, later[-1].started
    if own.undoes != rerun.undoes or own.safety_backup == rerun.backup:
        return False
    if own.backup != rerun.backup:
        # `latest` may have moved on between the runs.
        try:
            if not (follows and record.intents(keyring).asks_as(later[-1].intents(keyring))):
                return False
        except (EncryptionError, DamagedError):
            return False
    return not _planned([record], keyring).isdisjoint(_planned(later, keyring))


def _refuse_running(
    chosen: list[RestoreRecord], here: list[RestoreRecord], keyring: Keyring
) -> None:
    """Refuse to undo a restore that is running, or beside another that writes the same objects."""
    names, planned = {each.started.name for each in chosen}, _planned(chosen, keyring)
    for record in chosen:
        if record.ended is None:
            refuse_if_running(record)
    silent = keyring.with_keys()
    silent.passphrase = keyring.known_passphrase
    for record in here:
        if record.ended is None and record.started.name not in names:
            with contextlib.suppress(EncryptionError, DamagedError):  # It is someone else's.
                if not planned.isdisjoint(_planned([record], silent)):
                    refuse_if_running(record)


def _planned(records: list[RestoreRecord], keyring: Keyring) -> set[Key]:
    return {each.key for record in records for each in record.intents(keyring).objects}


def _told(record: RestoreRecord) -> str:
    started = record.started
    end = "" if record.is_finished else ", and was stopped before the end"
    return (
        f"{started.name}, in which {started.user} restored {started.backup} "
        f"at {timestamp(started.started)}{end}"
    )
