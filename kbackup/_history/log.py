"""What changed in a span of a continuous backup, when, and by whom."""

import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from kbackup._archive.caveats import Caveats
from kbackup._archive.log.coverage import about_span
from kbackup._archive.log.reader import LATEST, Timeline
from kbackup._archive.log.replay import span_text
from kbackup._archive.log.span import Span, StoredVersion, Transition
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import DamagedError, NotFoundError
from kbackup._base.text import counted, some_of
from kbackup._base.times import now, timestamp
from kbackup._history.audit import AuditFile, AuditLog, read_audit_logs
from kbackup._history.authors import (
    Authors,
    credit_cascades,
    credit_restores,
    credit_users,
    link_cascades,
)
from kbackup._history.describing import describe_change, managers_of
from kbackup._history.steps import LogStep
from kbackup._kube.applications import application_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, dig, release_of
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.results import FieldChange, identify
from kbackup._model.selection import Selection
from kbackup._model.unmatched import unmatched_warnings
from kbackup._results.log import Log, LoggedChange
from kbackup._rules.engine import RuleEngine
from kbackup._rules.lookups import SavedLookup
from kbackup._rules.metadata import pending_for

# So many changes are read together, so that a file is opened once for all of them.
_BATCH = 200

# A request just outside the span must find its own change, or it would be taken for one inside.
_AUDIT_MARGIN = timedelta(minutes=1)

_AFTER_BREAK = "at some time in the break before"
_Bodies = dict[tuple[str, int], Manifest]
"""Manifests by file and line."""


class Question(NamedTuple):
    """Which changes of a log are asked about."""

    since: datetime
    until: datetime
    filters: Filters
    authors: Authors
    audit_logs: tuple[AuditFile, ...] = ()


class Walk(NamedTuple):
    """The steps of a span with their authors, and what may be missing from them."""

    span: Span
    timeline: Timeline
    selection: Selection
    steps: list[LogStep]
    """The selected objects' steps, and every deletion that may have cascaded to one."""
    caveats: Caveats


def read_log(opened: OpenedBackup, question: Question, show_secrets: bool, meter: Meter) -> Log:
    """List the changes of the selected objects in a span, and what may be missing from them."""
    span, timeline, selection, steps, caveats = walk_log(opened, question, show_secrets, meter)
    selected = [s for s in steps if s.change and is_selected(s.transition, selection)]
    changes = [each.change for each in selected if each.change and not each.is_left_out]
    if not changes and span.last.filters != Filters():
        caveats += Caveats(warnings=(f"The backup follows only {span.last.filters}.",))
    if unknown := [each.key for each in changes if question.authors.made(each) is None]:
        warning = (
            f"Not shown: {counted(len(unknown), 'change')} with no known author, to "
            f"{some_of(dict.fromkeys(unknown), 10)}.{about_unknown_authors(question)}"
        )
        caveats += Caveats(warnings=(warning,))
    result = Log(
        backup=opened.info.name,
        since=max(question.since, timeline.start),
        until=min(question.until, now()),
        items=tuple(filter(question.authors.made, changes)),
        left_out=len(selected) - len(changes),
        gaps=caveats.gaps,
        warnings=caveats.warnings,
    )
    result._catalog, result._opened = selection.catalog, opened
    return result


def about_unknown_authors(question: Question) -> str:
    if question.audit_logs and question.authors.users:
        return " No request in the audit log is sure to be its cause."
    return " A deletion or a removed field has no field manager. Use --audit-log and --user."


def walk_log(
    opened: OpenedBackup,
    question: Question,
    show_secrets: bool,
    meter: Meter,
    goes_on: bool = False,
) -> Walk:
    """Read a span. With `goes_on`, add its objects' later steps, and all later deletions."""
    since, until, timeline = question.since, question.until, opened.timeline()
    if until < timeline.start:
        raise NotFoundError(
            f"The backup {opened.info.name!r} begins at {timestamp(timeline.start, precise=True)}, "
            f"so it knows nothing up to {timestamp(until, precise=True)}."
        )
    warnings: list[str] = []
    audit = read_audit_logs(question.audit_logs, warnings)
    margin = _AUDIT_MARGIN if audit else timedelta()
    start, end = max(since, timeline.start) - margin, min(until, timeline.tail.end) + margin
    span = Span(timeline, start, LATEST if goes_on else end)
    selection, describer = span.selection(question.filters), _Describer(span, show_secrets)
    wanted = _wanted(span, selection, end)
    while batch := list(itertools.islice(wanted, _BATCH)):
        describer.add(batch, end)
        meter.advance(len(batch))
    steps = describer.steps
    link_cascades(steps)
    if audit:
        credit_users(steps, audit, question.authors)
    credit_restores(steps, opened.reader, describer.version_after)
    credit_cascades(steps)
    steps = [
        s for s in steps if since < s.transition.time and (goes_on or s.transition.time <= until)
    ]
    if audit:
        warnings += _about_audit_log(audit, steps, question)
    changed = (s.transition.entry for s in steps if is_selected(s.transition, selection))
    along = itertools.chain(changed, span.last.select(selection))
    warnings += unmatched_warnings(span.first, selection, along)
    unread = filter(selection.touches, dict.fromkeys((*span.first.gaps, *span.last.gaps)))
    caveats = about_span(timeline, since, until)
    caveats += Caveats((*span.damage.gaps, *unread), (*span.first.stand_ins, *warnings))
    return Walk(span, timeline, selection, steps, caveats)


def _about_audit_log(audit: AuditLog, steps: list[LogStep], question: Question) -> Iterator[str]:
    asked = (step for step in steps if step.transition.time <= question.until)
    changes = [step.change for step in asked if step.change and not step.is_left_out]
    if unknown := sum(not each.user for each in changes):
        yield (
            f"The audit log names no user for {unknown:,} of {counted(len(changes), 'change')}. "
            f"It covers the time {span_text(audit.start, audit.end)}."
        )
    users = sorted({each.user for each in changes if each.user})
    if users and question.authors.users and not any(map(question.authors.made, changes)):
        yield f"No change is by {question.authors}. The users are: {some_of(users, 10)}."


def is_selected(step: Transition, selection: Selection) -> bool:
    return any(side and selection.owns(side.entry) for side in (step.before, step.after))


def _wanted(span: Span, selection: Selection, until: datetime) -> Iterator[Transition]:
    seen: set[Key] = set()
    for step in span.transitions():
        if not step.is_certain or step.operation == "status":
            continue
        is_near = not step.key.namespace or selection.wants_namespace(step.key.namespace)
        may_cascade = is_near and _is_deletion(step)
        if step.key in seen or may_cascade or (step.time <= until and is_selected(step, selection)):
            seen.add(step.key)
            yield step


def _is_deletion(step: Transition) -> bool:
    return step.operation == "deleted" or step.terminating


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
        self.steps: list[LogStep] = []

    def add(self, batch: list[Transition], until: datetime) -> None:
        """Add a step for each transition. After `until`, only deletions are described."""
        described = [step for step in batch if step.time <= until or _is_deletion(step)]
        bodies = self._read([side for s in described for side in (s.before, s.after) if side])
        for transition in batch:
            self.steps.append(step := LogStep(transition))
            if transition.time > until and not _is_deletion(transition):
                continue
            before, after = (
                bodies.get(_place(side)) if side else None
                for side in (transition.before, transition.after)
            )
            step.change = next(self._describe(transition, before, after), None)
            if not (there := [manifest for manifest in (before, after) if manifest]):
                continue
            if step.change:
                application = application_of(there[0], release_of(there[0]))
                step.change = step.change.model_copy(update={"application": application})
            metadata = there[-1]["metadata"]
            step.uid = metadata.get("uid", "")
            step.owners = tuple(each["uid"] for each in metadata.get("ownerReferences") or ())
            step.is_pending = after is not None and _is_unfinished(before, after)
            step.is_left_out = step.change is not None and all(
                self._engine.is_left_to_the_cluster(transition.key, clone(each)) for each in there
            )

    def version_after(self, step: LogStep) -> Manifest | None:
        after = step.transition.after
        return self._read([after]).get(_place(after)) if after else None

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


def _is_unfinished(before: Manifest | None, after: Manifest) -> bool:
    """Return whether a restore's write has marked the object. Others write beside an old mark."""
    return pending_for(after) is not None and not (before and pending_for(before) is not None)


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
