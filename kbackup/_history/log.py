"""What changed in a span of a continuous backup, when, and by whom."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.coverage import about_span
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.span import Span, StoredVersion, Transition
from kbackup._base.errors import DamagedError
from kbackup._history.managers import managers_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, dig
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.results import FieldChange, identify
from kbackup._results.log import LoggedChange
from kbackup._rules.changes import changes_between
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import SavedLookup

# So many changes are read together, so that a file is opened once for all of them.
_BATCH = 200

_AFTER_BREAK = "at some time in the break before"
_Bodies = dict[tuple[str, int], Manifest]
"""By file and line."""


@dataclass
class Found:
    """The changes of a span, oldest first, and what may be missing from them."""

    changes: list[LoggedChange] = field(default_factory=list)
    left_out: int = 0
    caveats: Caveats = NO_CAVEATS


def find_changes(
    timeline: Timeline,
    since: datetime,
    until: datetime,
    filters: Filters,
    show_secrets: bool,
    meter: Meter,
) -> Found:
    span = Span(timeline, since, until)
    selection, describer = span.selection(filters), _Describer(span, show_secrets)
    wanted = (
        step
        for step in span.transitions()
        if any(side and selection.matches(side.entry) for side in (step.before, step.after))
    )
    while batch := list(itertools.islice(wanted, _BATCH)):
        describer.add(batch)
        meter.advance(len(batch))
    found = describer.found
    unread = tuple(filter(selection.touches, dict.fromkeys((*span.first.gaps, *span.last.gaps))))
    found.caveats = about_span(timeline, since, until)
    found.caveats += Caveats((*span.losses.gaps, *unread), span.first.warnings)
    if not found.changes and span.last.filters != Filters():
        found.caveats += Caveats(warnings=(f"The backup follows only {span.last.filters}.",))
    return found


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
        self.found = Found()

    def add(self, batch: list[Transition]) -> None:
        bodies = self._read([side for step in batch for side in (step.before, step.after) if side])
        for step in batch:
            before, after = (
                bodies.get(_place(side)) if side else None for side in (step.before, step.after)
            )
            for change in self._describe(step, before, after):
                there = [clone(manifest) for manifest in (before, after) if manifest]
                if there and all(self._engine.is_left_to_the_cluster(step.key, m) for m in there):
                    self.found.left_out += 1
                else:
                    self.found.changes.append(change)

    def _read(self, versions: list[StoredVersion]) -> _Bodies:
        bodies = {}
        for place, (entry, blob) in sorted({_place(each): each for each in versions}.items()):
            if blob.name in self._damaged:
                continue
            try:
                bodies[place] = self._span.first.manifest_in(blob, entry)
            except DamagedError as error:
                self._damaged.add(blob.name)
                self._span.losses.add("versions that it needs to tell what changed", error)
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
            fields = changes_between(step.key, before, after, self._engine, self._show_secrets)
            if dig(before, "metadata", "uid") != dig(after, "metadata", "uid"):
                note = "it was deleted and made again"
                yield _logged(step, "changed", note, managers_of(None, after), fields)
            elif fields:
                yield _logged(step, "changed", "", managers_of(before, after), fields)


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
