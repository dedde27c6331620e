"""Leaving the record of a restore, from which it can be undone."""

import contextlib
import getpass
import os
import shlex
import socket
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from kbackup._archive.blobs import put_blob
from kbackup._archive.layout import generated_name
from kbackup._archive.restores import (
    Elsewhere,
    Ended,
    Intent,
    Intents,
    Result,
    Started,
    prefix_of,
    put_deleting,
    put_part,
    put_rows,
    recorded_filters,
)
from kbackup._archive.writer import refuse_velero_prefix
from kbackup._base.errors import StoreError
from kbackup._base.own_command import command_words
from kbackup._base.stopping import holding_interrupts
from kbackup._base.threads import finishes_within
from kbackup._base.times import now
from kbackup._kube.identity import Key
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore import liveness
from kbackup._restore.keeping import Keeping
from kbackup._restore.origin import Origin
from kbackup._restore.outcomes import Mutation
from kbackup._restore.safety import SafetyBackup
from kbackup._restore.types import Delete, RestorePlan
from kbackup._results.restore import Actions

_NOTE_SECONDS = 5


class Recorder:
    """Stores one restore's record. Making one stores the part that precedes the first write.

    It is the run's Safeguard, and must be closed.
    """

    def __init__(
        self,
        plan: RestorePlan,
        shown: Actions,
        options: RestoreOptions,
        overwritten: list[Key],
        origin: Origin,
        keeping: Keeping,
        safety: SafetyBackup,
    ) -> None:
        self.name = generated_name("undo" if origin.undoes else "restore")
        self._origin, self._keeping, self._safety = origin, keeping, safety
        self._store, self._recipients = store, recipients = keeping.store, keeping.recipients
        refuse_velero_prefix(store)
        intents = Intents(_repeatable(options), origin.moment, list(_intents(plan)), overwritten)
        intents.gaps = [gap.model_dump(mode="json") for gap in shown.gaps]
        intents.warnings, intents.unsaved_dumps = list(shown.warnings), list(safety.unsaved_dumps)
        intents.filters = recorded_filters(origin.filters)
        self._positions = {
            each.key: position
            for position, each in enumerate(intents.objects)
            if each.key in safety.versions and not each.along_with
        }
        self._kept_files: set[Key] = set()
        wrapped = recipients.wrapped_key
        started = Started(
            name=self.name,
            started=now(),
            user=_user(),
            cluster=origin.target,
            backup=origin.backup,
            backup_store="" if store.url == origin.store.url else origin.store.url,
            undoes=origin.undoes,
            safety_backup=safety.name,
            recipients=recipients.public_keys,
            planned=put_rows(store, self.name, "planned", intents, recipients),
            wrapped_key=put_blob(store, prefix_of(self.name), "key.age", wrapped)
            if wrapped
            else None,
            process=liveness.this_process(),
            heartbeat=liveness.BEAT_SECONDS,
        )
        self._heartbeat = liveness.Heartbeat(store, self.name)
        try:
            put_part(store, self.name, started, keeping.signer)
            if started.backup_store and not store.url.startswith("memory:"):
                # Without this note, an undo in the backup's store would take back an older restore.
                note = Elsewhere(cluster=origin.target, store=store.url)
                # That store may be read-only. A record that is begun must get its end.
                with contextlib.suppress(StoreError), holding_interrupts():
                    finishes_within(partial(put_part, origin.store, self.name, note), _NOTE_SECONDS)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._heartbeat.close()

    def saved(self, key: Key) -> tuple[str, str] | None:
        return self._safety.versions.get(key)

    def before_write(self) -> None:
        self._heartbeat.check()

    def before_deletion(self, key: Key) -> None:
        """Record that an object is about to be deleted.

        An undo could not otherwise tell this deletion from someone else's.
        """
        if key in self._positions:
            put_deleting(self._store, self.name, self._positions[key])

    def note_kept_files(self, key: Key, are_kept: bool) -> None:
        (self._kept_files.add if are_kept else self._kept_files.discard)(key)

    def end(
        self, report: Actions, mutations: list[Mutation], under_way: set[Key], was_stopped: bool
    ) -> None:
        """Store the report's outcome, and how each object was left."""
        actions = report.items
        by_key: dict[Key, list[Mutation]] = {}
        for mutation in mutations:
            by_key.setdefault(mutation.key, []).append(mutation)
        told = {
            each.key: each for each in actions if each.wave or each.action in ("update", "fail")
        }
        results = []
        for key in told | dict.fromkeys([*by_key, *under_way]):
            action = told.get(key)
            result = Result(key, "update", "it was patched for another's sake", "untouched")
            if action:
                result.action, result.reason = action.action, action.reason
            _note_writes(result, by_key.get(key, []), key in under_way)
            result.kept_files = key in self._kept_files
            results.append(result)
        written = put_rows(self._store, self.name, "written", results, self._recipients)
        outcome: Literal["complete", "partial", "interrupted"] = "interrupted"
        if not was_stopped:
            outcome = "complete" if report.complete else "partial"
        put_part(
            self._store,
            self.name,
            Ended(ended=now(), outcome=outcome, counts=report.counts, written=written),
            self._keeping.signer,
        )

    def undo_command(self) -> str | None:
        if self._store.url.startswith("memory://"):  # No other process can read it.
            return None
        words = [*command_words(), "undo", self.name, "--store", self._store.url]
        words += self._origin.cluster_flags
        words += self._keeping.flags_for_undo()
        if not os.isatty(0):
            words.append("--yes")
        return shlex.join(words)


def _note_writes(result: Result, mutations: list[Mutation], is_under_way: bool) -> None:
    """Set what the last write left. If its answer was lost, only the object's UID may be known."""
    for mutation in mutations:
        if not mutation.uid:
            result.left, result.fingerprint = "unknown", ""
            continue
        result.uid, result.fingerprint = mutation.uid, mutation.fingerprint
        if mutation.verb == "delete":
            result.left = "deleted"
        else:
            result.left = (
                "created" if any(each.verb == "create" for each in mutations) else "changed"
            )
    if is_under_way:
        result.left, result.fingerprint = "unknown", ""


def _intents(plan: RestorePlan) -> Iterator[Intent]:
    for decision in plan.writes:
        key, source = decision.key, decision.candidate.entry.key
        renamed_from = None if source == key else source
        yield Intent(
            key, decision.type.version, decision.action, renamed_from, leaves=decision.leaves
        )
        yield from (Intent(other, "", "update", along_with=key) for other in decision.patches_first)
        if isinstance(decision, Delete):
            for each in decision.cascades_to:
                uid = each.uid if each.owner else ""
                yield Intent(each.key, each.type.version, "delete", along_with=key, uid=uid)
            for each in decision.frees:
                yield Intent(each.key, each.type.version, "update", along_with=key)


def _repeatable(options: RestoreOptions) -> dict[str, Any]:
    """Return the options that shape the objects, for the record.

    A transform that is a function cannot be stored, and is left out.
    """
    stored = options.model_dump(
        mode="json", exclude_defaults=True, exclude={"transforms", "timeout", "allow_unsigned"}
    )
    files = [os.path.abspath(each) for each in options.transforms if not callable(each)]
    return stored | {"transforms": files}


def _user() -> str:
    try:
        login = getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container's UID often has no name.
        login = f"uid {os.getuid()}" if os.name == "posix" else "unknown"
    return f"{login}@{socket.gethostname()}"
