"""What changed in a span of a continuous backup, when, and by whom."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from kbackup._archive.caveats import Caveats
from kbackup._archive.log.coverage import about_span
from kbackup._archive.log.span import Span, StoredVersion, Transition
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import DamagedError, NotFoundError
from kbackup._base.times import now, timestamp
from kbackup._history.describing import describe_change, managers_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, dig
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.results import FieldChange, identify
from kbackup._results.log import Log, LoggedChange
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import SavedLookup

# So many changes are read together, so that a file is opened once for all of them.
_BATCH = 200

_AFTER_BREAK = "at some time in the break before"
_Bodies = dict[tuple[str, int], Manifest]
"""Manifests by file and line."""


def read_log(
    opened: OpenedBackup,
    since: datetime,
    until: datetime,
    filters: Filters,
    show_secrets: bool,
    meter: Meter,
) -> Log:
    """List the changes of the selected objects in a span, and what may be missing from them."""
    timeline = opened.timeline()
    if until < timeline.start:
        raise NotFoundError(
            f"The backup {opened.info.name!r} begins at {timestamp(timeline.start, precise=True)}, "
            f"so it knows nothing up to {timestamp(until, precise=True)}."
        )
    span, asked_until = Span(timeline, since, until), min(until, now())
    selection, describer = span.selection(filters), _Describer(span, show_secrets)
    wanted = (
        step
        for step in span.transitions()
        if step.is_certain and step.operation != "status"
        if any(side and selection.matches(side.entry) for side in (step.before, step.after))
    )
    while batch := list(itertools.islice(wanted, _BATCH)):
        describer.add(batch)
        meter.advance(len(batch))
    unread = filter(selection.touches, dict.fromkeys((*span.first.gaps, *span.last.gaps)))
    caveats = about_span(timeline, since, until)
    caveats += Caveats((*span.damage.gaps, *unread), span.first.stand_ins)
    if not describer.changes and span.last.filters != Filters():
        caveats += Caveats(warnings=(f"The backup follows only {span.last.filters}.",))
    return Log(
        backup=opened.info.name,
        since=max(since, timeline.start),
        until=asked_until,
        items=tuple(describer.changes),
        left_out=describer.left_out,
        gaps=caveats.gaps,
        warnings=caveats.warnings,
    )


class _LastSeen(SavedLookup):
    """Lets rules find the objects that were made within the span, too."""

    def __init__(self, span: Span) -> None:
        super().__init__(span.first, salvage=True)
        self._span = span

    def get(self, key: Key) -> Manifest | None:
        version = self._span.last_seen(key)
        try:
            return self._span.first.manifest_in(version.blob, version.entry) if version else None
        except DamagedError:
            return None


class _Describer:
    """Reads the two versions of each transition, and keeps what a diff would show of them."""

    def __init__(self, span: Span, show_secrets: bool) -> None:
        self._span, self._show_secrets = span, show_secrets
        self._engine = RuleEngine.without_target(span.first).with_inputs(saved=_LastSeen(span))
        self._damaged: set[str] = set()
        self.changes: list[LoggedChange] = []
        self.left_out = 0

    def add(self, batch: list[Transition]) -> None:
        bodies = self._read([side for step in batch for side in (step.before, step.after) if side])
        for step in batch:
            before, after = (
                bodies.get(_place(side)) if side else None for side in (step.before, step.after)
            )
            for change in self._describe(step, before, after):
                there = [clone(manifest) for manifest in (before, after) if manifest]
                if there and all(self._engine.is_left_to_the_cluster(step.key, m) for m in there):
                    self.left_out += 1
                else:
                    self.changes.append(change)

    def _read(self, versions: list[StoredVersion]) -> _Bodies:
        bodies = {}
        for place, (entry, blob) in sorted({_place(each): each for each in versions}.items()):
            if blob.name in self._damaged:
                continue
            try:
                bodies[place] = self._span.first.manifest_in(blob, entry)
            except DamagedError as error:
                self._damaged.add(blob.name)
                self._span.damage.add("versions that it needs to tell what changed", error)
        return bodies

    def _describe(
        self, step: Transition, before: Manifest | None, after: Manifest | None
    ) -> Iterator[LoggedChange]:
        """Yield the change that a transition stands for, unless it is noise."""
        if step.after is None:
            if step.before:
                yield _logged(step, "removed", _why_removed(step, before))
        elif _is_terminating(after):
            if not _is_terminating(before):
                yield _logged(step, "removed", "its deletion began")
        elif step.before is None and step.operation != "changed":
            yield _logged(step, "added", manager=managers_of(None, after) if after else None)
        elif before is None or after is None:
            if step.operation != "base":
                yield _logged(step, "changed", "a version is missing, so its fields are not known")
        else:
            found = describe_change(step.key, before, after, self._engine, self._show_secrets)
            if found.fields or found.note:
                yield _logged(step, "changed", found.note, found.manager, found.fields)


def _place(version: StoredVersion) -> tuple[str, int]:
    return version.blob.name, version.entry.line


def _is_terminating(manifest: Manifest | None) -> bool:
    return bool(dig(manifest, "metadata", "deletionTimestamp"))


def _why_removed(step: Transition, before: Manifest | None) -> str:
    if step.operation == "left":
        return "it no longer matches the backup's filters"
    return "its deletion finished" if _is_terminating(before) else ""


def _logged(
    step: Transition,
    change: Literal["added", "removed", "changed"],
    note: str = "",
    manager: str | None = None,
    fields: tuple[FieldChange, ...] = (),
) -> LoggedChange:
    notes = (note, _AFTER_BREAK if step.operation == "base" else "")
    return LoggedChange(
        **identify(step.key),
        time=step.time,
        change=change,
        manager=manager,
        fields=fields,
        note="; ".join(filter(None, notes)),
    )
