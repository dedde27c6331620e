"""Choosing the changes to revert in a span of a continuous backup."""

from collections import defaultdict
from collections.abc import Set
from datetime import datetime, timedelta
from functools import cached_property

from kbackup._archive.caveats import Caveats
from kbackup._archive.log.coverage import covered_until, why_it_ends
from kbackup._archive.log.reader import LATEST
from kbackup._archive.log.replay import gap_in_time, span_text
from kbackup._archive.log.span import StoredVersion
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import DamagedError
from kbackup._base.text import counted
from kbackup._base.times import now, timestamp
from kbackup._history.log import Question, Walk, about_unknown_authors, is_selected, walk_log
from kbackup._history.steps import LogStep
from kbackup._kube.controllers import SHORT_LIVED_KINDS
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest
from kbackup._model.progress import Meter
from kbackup._revert.incident import OLDER, Incident, is_older, unless_going

Listed = Set[tuple[Key, datetime]]
"""The changes that a log shows, each by its object and its time."""

# A creation time comes from another machine's clock.
_CLOCK_MARGIN = timedelta(seconds=10)
_HISTORY_KINDS = frozenset(SHORT_LIVED_KINDS) - {"Pod", "EndpointSlice.discovery.k8s.io"}


def incident_in(
    opened: OpenedBackup, question: Question, meter: Meter, listed: Listed | None = None
) -> Incident:
    """Find the changes that the question asks for, or those of them that are `listed`."""
    walk = walk_log(opened, question, False, meter, goes_on=True)
    caveats = walk.caveats if listed is not None else walk.caveats + _uncovered_ends(walk, question)
    end = timestamp(min(question.until, now()))
    by = f" by {question.authors}" if str(question.authors) else ""
    some = "the changes" if listed is None else "some of the changes"
    title = f"{some}{by} from {timestamp(question.since)} to {end}"
    before = walk.span.state_at(question.since) if question.audit_logs else walk.span.first
    incident = Incident(title, before, question.filters, caveats.gaps, caveats.warnings)
    chooser = _SpanChooser(walk, question, listed, incident)
    chooser.run()
    if count := chooser.unattributed:
        unknown = counted(count, "change")
        if question.authors.users:
            incident.gaps += (gap_in_time(f"the author of {unknown}, which the audit log lacks"),)
        else:
            incident.warnings += (
                f"NOT REVERTED: {unknown} with no known author, which may be by "
                f"{question.authors} too. Use --audit-log and --user, or omit --manager.",
            )
    return incident


def _uncovered_ends(walk: Walk, question: Question) -> Caveats:
    """Make gaps of what `log` only warns of, since a revert promises the whole span."""
    timeline, gaps = walk.timeline, []
    if question.since < timeline.start:
        gaps.append(f"the time {span_text(question.since, timeline.start)}, before it began")
    end = covered_until(timeline)
    if question.since < end < question.until < LATEST and not why_it_ends(timeline):
        when = span_text(end, question.until)
        gaps.append(f"the time {when}, which its watcher confirms within 90 seconds")
    return Caveats(tuple(map(gap_in_time, gaps)))


class _SpanChooser:
    """Sorts each object's steps into those that are reverted, and those that stay."""

    def __init__(
        self, walk: Walk, question: Question, listed: Listed | None, incident: Incident
    ) -> None:
        self._walk, self._question, self._listed, self._incident = walk, question, listed, incident
        self.unattributed = 0
        self._holders = {s.cause for s in walk.steps if s.cause and self._is_listed(s)}
        """The deletions that cascaded to listed ones. Their objects may be needed again."""

    def run(self) -> None:
        by_key: dict[Key, list[LogStep]] = defaultdict(list)
        for step in self._walk.steps:
            by_key[step.transition.key].append(step)
        for key, steps in by_key.items():
            try:
                self._rebase(steps)
            except DamagedError as error:
                self._incident.rebases.pop(key, None)
                self._incident.selected.discard(key)
                lost = gap_in_time(
                    f"a version of {key}, because of damage: {str(error).rstrip('.')}"
                )
                self._incident.gaps += (lost,)

    def _rebase(self, steps: list[LogStep]) -> None:
        incident, rebase = self._incident, None
        for step in steps:
            transition = step.transition
            is_reverted = self._is_reverted(step)
            if rebase is None and is_reverted:
                rebase = incident.begin(transition.entry, self._read(transition.before))
            if rebase is None or transition.operation == "left":
                continue
            (rebase.skip if is_reverted else rebase.replay)(self._read(transition.after))
            if is_reverted and (step.is_left_out or self._is_asked_for(step)):
                incident.selected.add(transition.key)

    def _is_asked_for(self, step: LogStep) -> bool:
        if self._listed is not None:
            return self._is_listed(step)
        return is_selected(step.transition, self._walk.selection)

    def _is_listed(self, step: LogStep) -> bool:
        return (step.transition.key, step.transition.time) in (self._listed or ())

    def _is_reverted(self, step: LogStep) -> bool:
        if step.change is None:
            return False
        if step.is_left_out:  # A workload's old revisions come back with it.
            is_history = step.transition.key.qualified_kind in _HISTORY_KINDS
            return is_history and step.cause is not None and self._has_owner_back(step)
        verdict = self._is_wanted(step)
        doubt = self._doubt(step, verdict) if verdict is not False else ""
        is_told = step.cause is not None and step.cause.transition.key == step.transition.key
        if doubt and self._is_asked_for(step) and not is_told:
            self.unattributed += verdict is None
            time = timestamp(step.transition.time, precise=True)
            self._incident.leave(
                step.transition.key, f"it was {step.change.change} at {time}, but {doubt}"
            )
        return verdict is not False and not doubt

    def _is_wanted(self, step: LogStep) -> bool | None:
        """Return whether the span and the authors select a change. A cascade follows its cause."""
        if self._listed is not None:
            return self._is_listed(step) or step in self._holders
        first = step.cause or step
        if first.transition.time <= self._question.since:  # The cascade began before the span.
            first = step
        if first.change is None or first.transition.time > self._question.until:
            return False
        return self._question.authors.made(first.change)

    def _has_owner_back(self, step: LogStep) -> bool:
        owners = (each for uid in step.owners for each in self._removals.get(uid, ()))
        return any(self._is_wanted(each) and self._is_asked_for(each) for each in owners)

    @cached_property
    def _removals(self) -> dict[str, list[LogStep]]:
        found = defaultdict(list)
        for step in (each for each in self._walk.steps if each.removes):
            found[step.uid].append(step)
        return found

    def _doubt(self, step: LogStep, verdict: bool | None) -> str:
        """Say why a change that may be wanted is not reverted, or return ""."""
        transition, question = step.transition, self._question
        if transition.operation == "left":
            return "it had only left the backup's filters, so the change is not known"
        is_exact = not str(question.authors) and self._walk.timeline.covers(question.since)
        if transition.operation == "base" and self._listed is None and not is_exact:
            return "that was in a break of the log, so its time and author are not known"
        if verdict is None:
            return f"its author is not known.{about_unknown_authors(question)}".rstrip(".")
        if transition.before is None and (added := self._read(transition.after)):
            began = question.since if transition.operation == "base" else transition.time
            is_shared = not self._walk.span.last.own_selection.owns(transition.entry)
            if is_older(added, max(question.since, began - _CLOCK_MARGIN)):
                return OLDER
            if is_shared and not transition.key.namespace:
                return "the backup has it only because another object needs it"
        return ""

    def _read(self, version: StoredVersion | None) -> Manifest | None:
        if version is None:
            return None
        return unless_going(self._walk.span.first.manifest_in(version.blob, version.entry))
