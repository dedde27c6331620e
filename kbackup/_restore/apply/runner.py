"""Running a plan's waves, and further passes for what failed for a passing reason."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kbackup._base.errors import Error
from kbackup._base.threads import pause, run_each
from kbackup._cluster.errors import ApiError, UnreachableError
from kbackup._kube.identity import Key
from kbackup._kube.manifests import decode
from kbackup._model.progress import Meter
from kbackup._model.redaction import is_secret, scrubbed
from kbackup._model.results import Action
from kbackup._restore.apply.step import Executor, Standing
from kbackup._restore.plan.planner import Blueprint
from kbackup._restore.plan.select import bare_namespace
from kbackup._restore.types import Step
from kbackup._rules.context import Verdict
from kbackup.rules import Phase

# One object that cannot be delivered is that object's failure. This many in a row is an outage.
_UNREACHABLE_IN_A_ROW = 3


@dataclass(slots=True)
class _Setback:
    reason: str
    since: float
    passing: bool = False
    final: bool = False


def with_bodies(blueprint: Blueprint, steps: list[Step]) -> Iterator[tuple[Step, bytes]]:
    by_entry = {id(step.entry): step for step in steps}
    yield from ((step, bare_namespace(step.entry.name)) for step in steps if not step.entry.chunk)
    stored = (step.entry for step in steps if step.entry.chunk)
    yield from ((by_entry[id(entry)], body) for entry, body in blueprint.snapshot.read(stored))


def hiding_secrets(text: str, step: Step, body: bytes, blueprint: Blueprint) -> str:
    """A server or webhook may quote the Secret that it was sent, or the one that it has."""
    if not (is_secret(step.key) and text):
        return text
    known = [decode(body)]
    try:
        known.append(blueprint.preparer.prepare(step.entry.key, decode(body)).body)
        known.append(blueprint.client.get(step.type, step.key.namespace, step.key.name) or {})
    except (Verdict, Error):
        pass
    return scrubbed(text, known)


class Applier:
    def __init__(self, blueprint: Blueprint, meter: Meter) -> None:
        self._blueprint, self._meter = blueprint, meter
        self._arrangement = blueprint.arrangement
        self._executor = Executor(blueprint)
        self._timeout = blueprint.options.timeout.total_seconds()
        self._standings: dict[Key, Standing] = {}
        self._setbacks: dict[Key, _Setback] = {}
        self._awaiting: dict[Key, list[Step]] = defaultdict(list)
        """Steps to take up again once this owner exists."""
        self._unreachable = 0
        self._successes = 0
        self._lock = threading.Lock()

    def run(self) -> None:
        guarded = False
        for wave in self._arrangement.waves:
            if wave[0].phase >= Phase.ADMISSION and not guarded:
                self._retry()  # From here on, a dead webhook may refuse every write.
                guarded = True
            self._try_all(wave)
        self._retry()

    def actions(self, stopped: str = "") -> Iterator[Action]:
        for step in self._arrangement.steps:
            if step.writes:
                yield self._action(step, stopped)
            elif step.amended_by and step.amended_by not in self._executor.uids:
                yield step.as_action(action="skip", reason=f"{step.amended_by} failed")
            else:
                yield step.as_action()

    def _action(self, step: Step, stopped: str) -> Action:
        standing = self._standings.get(step.key) or Standing(step.action, step.reason)
        action, reason, warnings = standing.action, standing.reason, list(standing.warnings)
        setback = self._setbacks.get(step.key)
        if standing.finished:
            pass
        elif standing.going and not (setback or stopped):
            missing = ", ".join(map(str, self._executor.missing_owners(step)))
            warnings.append(f"it is linked to {missing} when a later restore has created that")
        else:
            untried = "" if step.key in self._standings else " before its turn"
            action, reason = "fail", setback.reason if setback else f"{stopped}{untried}"
            reason = f"it was written, but not finished: {reason}" if standing.written else reason
        planned = step.warnings if standing.written else ()
        warned = tuple(dict.fromkeys([*planned, *warnings]))
        return step.as_action(action=action, reason=reason, warnings=warned)

    def _try_all(self, steps: list[Step]) -> None:
        """Then link their dependents at once, so that none is without its owner for long."""
        while steps:
            self._executor.replacer.dependents.forget()
            ready = [step for step in steps if not self._is_held_back(step)]
            run_each(
                self._try, with_bodies(self._blueprint, ready), self._blueprint.client.concurrency
            )
            arrived = (step.key for step in ready if step.key in self._executor.uids)
            waited = {each.key: each for key in arrived for each in self._awaiting.pop(key, ())}
            steps = [
                s
                for s in waited.values()
                if self._is_open(s) and not self._executor.missing_owners(s)
            ]

    def _is_open(self, step: Step) -> bool:
        setback = self._setbacks.get(step.key)
        return not (self._standings[step.key].finished or (setback and setback.final))

    def _is_held_back(self, step: Step) -> bool:
        if not self._setbacks or step.key in self._executor.uids:
            return False
        # An owner waits too, while a dependent that should come first may still succeed.
        soon = (
            key for key in self._arrangement.comes_after.get(step.key, ()) if self._may_pass(key)
        )
        for key in (*step.requires, *soon):
            if key in self._setbacks and key not in self._executor.uids:
                self._setbacks[step.key] = _Setback(f"it needs {key}, which failed", 0)
                return True
        return False

    def _may_pass(self, key: Key) -> bool:
        setback = self._setbacks.get(key)
        return bool(
            setback and setback.passing and time.monotonic() - setback.since < self._timeout
        )

    def _try(self, item: tuple[Step, bytes]) -> None:
        step, body = item
        first_try = step.key not in self._standings
        standing = self._standings.setdefault(step.key, Standing(step.action, step.reason))
        missing = self._executor.missing_owners(step)
        setback = self._execute(step, body, standing)
        if standing.warnings:
            standing.warnings[:] = [
                hiding_secrets(w, step, body, self._blueprint) for w in standing.warnings
            ]
        if setback:
            setback.reason = hiding_secrets(setback.reason, step, body, self._blueprint)
        with self._lock:
            if setback:
                earlier = self._setbacks.get(step.key)
                setback.since = (earlier and earlier.since) or setback.since
                self._setbacks[step.key] = setback
            else:
                self._setbacks.pop(step.key, None)
                self._successes += 1
            for owner in missing if first_try else ():
                self._awaiting[owner].append(step)
        if first_try:
            self._meter.advance(1, step.type.id)

    def _execute(self, step: Step, body: bytes, standing: Standing) -> _Setback | None:
        now = time.monotonic()
        try:
            self._executor.execute(step, body, standing)
            self._unreachable = 0
        except Verdict as verdict:
            if verdict.action == "fail":
                return _Setback(verdict.reason, now, final=True)
            standing.action, standing.reason, standing.finished = (
                verdict.action,
                verdict.reason,
                True,
            )
        except ApiError as refusal:
            return _Setback(str(refusal), now, refusal.is_transient, refusal.is_permanent)
        except UnreachableError as error:
            self._unreachable += 1
            if self._unreachable >= _UNREACHABLE_IN_A_ROW:
                raise
            return _Setback(str(error), now, passing=True)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # A rule's callback, or a server that answers in an unheard-of shape.
            return _Setback(f"unexpected {type(error).__name__}: {error}", now, final=True)
        return None

    def _retry(self) -> None:
        """Go on while anything succeeds, or may yet by waiting."""
        delay = 0.1
        while open_keys := [key for key, setback in self._setbacks.items() if not setback.final]:
            before, worth_waiting = self._successes, any(map(self._may_pass, open_keys))
            steps = sorted(
                map(self._arrangement.by_key.__getitem__, open_keys), key=lambda s: s.wave or 0
            )
            for _, wave in itertools.groupby(steps, lambda step: step.wave):
                self._try_all([step for step in wave if step.key in self._setbacks])
            if self._successes > before:
                continue
            if not worth_waiting:
                return
            self._meter.advance(0, f"retrying {steps[0].key}")
            pause(delay)
            delay = min(delay * 2, 3)
