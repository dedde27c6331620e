"""Running a plan's waves, and further passes for what may yet succeed."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from kbackup._base.errors import ClusterError, Error
from kbackup._base.text import some_of
from kbackup._base.threads import pause, run_each
from kbackup._cluster.errors import ApiError, UnreachableError
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, decode
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter, ProgressCallback
from kbackup._model.redaction import is_secret, scrubbed
from kbackup._model.results import Action, identify
from kbackup._restore.apply.backends import Backends
from kbackup._restore.apply.bypass import Bypass
from kbackup._restore.apply.delete import Deleter
from kbackup._restore.apply.dependents import Dependents
from kbackup._restore.apply.dumps import Loader
from kbackup._restore.apply.hooks import run_restore_hook
from kbackup._restore.apply.late_types import LateTypes
from kbackup._restore.apply.object_write import Learned
from kbackup._restore.apply.owners import KnownUids
from kbackup._restore.apply.replace import Replacer
from kbackup._restore.apply.step import Shared, Step
from kbackup._restore.apply.volumes import Filler
from kbackup._restore.apply.webhooks import DeadWebhooks
from kbackup._restore.apply.writer import Writer
from kbackup._restore.backend_types import BackendPlan
from kbackup._restore.outcomes import WRITTEN, Failure, Lacks, Outcome
from kbackup._restore.types import (
    Candidate,
    Decision,
    PatchedForOther,
    RestorePlan,
    as_action,
    with_bodies,
)
from kbackup._restore.volume_types import VolumePlan
from kbackup._rules.context import RejectedError
from kbackup._rules.crashes import describe_crash
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._volumes.objects import VolumeError
from kbackup.rules import Phase

# One object that cannot be delivered is that object's failure. This many in a row is an outage.
_UNREACHABLE_IN_A_ROW = 3


class Runner:
    """Applies a plan through a writer. With a DryRunWriter, that is a dry run."""

    def __init__(
        self,
        plan: RestorePlan,
        objects: ObjectSet,
        engine: RuleEngine,
        writer: Writer,
        named_kinds: Collection[str],
        volumes: VolumePlan,
        hooked: Collection[Key],
        backends: BackendPlan,
    ) -> None:
        self._plan, self._objects, self._writer = plan, objects, writer
        self._meter = Meter(None, "restore")
        catalog = engine.inputs.live.catalog
        self._uids, self._dependents = (
            KnownUids(writer, catalog),
            Dependents(writer.client, catalog),
        )
        replacer = Replacer(plan, engine, named_kinds, self._dependents, self._uids)
        self._shared = Shared(
            engine,
            writer,
            self._uids,
            Learned(catalog),
            replacer,
            Deleter(plan, engine),
            LateTypes(),
        )
        self._filler = Filler(volumes, engine, writer)
        self._loader = Loader(
            volumes, writer, engine.inputs.saved, engine.inputs.options._long_timeout
        )
        self._hooked = hooked if writer.takes_effect else ()
        backends = backends if writer.takes_effect else BackendPlan()
        self._staged = backends.staged
        self._unsettled = {*backends.staged, *backends.injectors, *self._loader.loads}
        """The objects whose backends have not been waited for yet, or whose dumps are to come."""
        self._unready: dict[Key, str] = {}
        """The injectors that workloads went on without, each with a warning for them."""
        self._backends = Backends(backends, writer, engine.inputs.options)
        self._bypass = Bypass(backends, writer.client, catalog, engine.inputs.options)
        self._dead_webhooks = DeadWebhooks(writer.client, catalog)
        self._outcomes: dict[Key, Outcome] = {}
        self._failures: dict[Key, Failure] = {}
        self._awaiting: dict[Key, list[Decision]] = defaultdict(list)
        """For each missing owner, the dependents to link once it exists."""
        self._unreachable = 0
        self._successes = 0
        self._lock = threading.Lock()

    def run(self, callback: ProgressCallback | None) -> None:
        total = len(self._plan.writes)
        with (
            Meter(callback, "restore", total) as self._meter,
            self._bypass.during(has_writes=bool(total)),
            contextlib.closing(self._filler),
        ):
            guards = [Phase.INJECTORS, Phase.ADMISSION]
            for wave in self._plan.waves:
                if wave.phase >= Phase.ASSIGNED_PORTS:
                    self._fix_refused_services()
                if guards and wave.phase >= guards[0]:
                    self._retry()  # From here on, a dead webhook may refuse every write.
                    guards = [phase for phase in guards if phase > wave.phase]
                self._write_all(wave.decisions)
            self._fix_refused_services()
            self._retry()
            self._settle(self._loader.loads)
            self._filler.finish(self._outcomes)
            run_each(self._run_hook, self._hooked, self._writer.client.concurrency)
            self._settle(self._staged)

    def actions(self, stopped: str = "") -> Iterator[Action]:
        """Yield what has happened to each object so far. `stopped` says why the run ended early."""
        plan = self._plan
        for (decision, wave), as_planned in zip(plan.numbered(), plan.actions, strict=True):
            if decision.writes:
                yield self._action(decision, wave, stopped)
            elif isinstance(decision, PatchedForOther) and decision.other not in self._uids.written:
                yield as_action(decision, wave, action="skip", reason=f"{decision.other} failed")
            else:
                yield as_planned
        for key, why in self._bypass.still_open.items():
            reason = f"it was bypassed, and still FAILS OPEN: {why}. Any later run puts it back"
            yield Action(**identify(key), action="fail", reason=reason)

    def _action(self, decision: Decision, wave: int | None, stopped: str) -> Action:
        outcome = self._outcomes.get(decision.key) or Outcome(decision.action, decision.reason)
        action, reason, warnings = outcome.action, outcome.reason, list(outcome.warnings)
        failure = self._failures.get(decision.key)
        if outcome.state == "awaiting_owner" and not (failure or stopped):
            missing = ", ".join(map(str, self._uids.awaited_by(decision)))
            warnings.append(f"it is linked to {missing} when a later restore has created that")
        elif outcome.state != "done" or outcome.lacks:
            action, reason = "fail", failure.reason if failure else stopped
            if outcome.lacks and outcome.written and not failure:
                reason = f"{stopped}, and {outcome.lacks}"
            if outcome.written:
                done = "its deletion was begun" if decision.action == "delete" else WRITTEN
                reason = f"{done}, but not finished: {reason}"
            elif not failure and decision.key not in self._outcomes:
                action, reason = "untried", f"{reason} before its turn"
        more = {}
        if outcome.missed and action != "fail":
            paths = some_of(dict.fromkeys(field.path for field in outcome.missed), 10)
            action, reason = "fail", f"it was written, but {paths} did not take effect"
            more["fields"] = tuple(outcome.missed)
        if outcome.unfinished and action != "fail":
            action, reason = "fail", f"{reason}, but {some_of(dict.fromkeys(outcome.unfinished))}"
        elif decision.key in self._uids.deleted and action != "replace":
            action, reason = "fail", f"the live one was DELETED to be replaced; {reason}"
        if outcome.written:
            warnings = [*decision.warnings, *warnings]
        warned = tuple(dict.fromkeys(warnings))
        return as_action(decision, wave, action=action, reason=reason, warnings=warned, **more)

    def _write_all(self, decisions: Sequence[Decision]) -> None:
        """Write these objects in parallel, then link the dependents that were waiting for them."""
        while decisions:
            if self._unsettled:
                self._settle({key for each in decisions for key in self._waits_for(each)})
            self._dependents.forget()
            ready = [decision for decision in decisions if not self._is_held_back(decision)]
            bodies = with_bodies(self._objects, (decision.candidate for decision in ready))
            run_each(self._try, bodies, self._writer.client.concurrency)
            arrived = (decision.key for decision in ready if decision.key in self._uids.written)
            waited = {each.key: each for key in arrived for each in self._awaiting.pop(key, ())}
            decisions = [d for d in waited.values() if self._can_be_linked(d)]

    def _waits_for(self, decision: Decision) -> tuple[Key, ...]:
        return (*decision.relations.follows, *self._plan.requires(decision))

    def _settle(self, keys: Collection[Key]) -> None:
        """Wait for these objects' backends, put the staged ones into force, and load dumps."""
        due = [key for key in self._unsettled.intersection(keys) if self._can_be_settled(key)]
        self._unsettled.difference_update(due)
        run_each(self._settle_one, due, self._writer.client.concurrency)

    def _can_be_settled(self, key: Key) -> bool:
        if key in self._loader.loads:
            return key in self._outcomes and key not in self._failures
        is_written = key in self._outcomes and self._outcomes[key].written
        return key not in self._failures and (is_written or key not in self._staged)

    def _settle_one(self, key: Key) -> None:
        def tell(state: str) -> None:
            self._meter.advance(0, f"{key.name}: {state}")

        if key in self._loader.loads:
            self._load(key)
            return
        if key not in self._staged:
            if problem := self._backends.await_injector(key, tell):
                self._unready[key] = f"its Pods may not be mutated by {key}, since {problem}"
            return
        decision, outcome = self._plan.by_key[key], self._outcomes[key]
        try:
            problem = self._backends.put_into_force(key, decision.type, tell)
        except ApiError as error:
            problem = f"it could not be put into force: {error}"
        if problem:
            self._failures[key] = Failure(problem, "none")
            self._uids.written.pop(key, None)  # What requires it must not go on.
        else:
            self._finish(decision, outcome)

    def _load(self, key: Key) -> None:
        outcome = self._outcomes[key]
        try:
            self._loader.load(self._plan.by_key[key], outcome, partial(self._tell, key))
        except VolumeError as error:
            self._failures[key] = Failure(str(error), "none")
        except ClusterError as error:
            self._failures[key] = Failure(f"{Lacks.DUMP}: {error}", "none")
        else:
            outcome.lacks = None if outcome.lacks is Lacks.DUMP else outcome.lacks

    def _finish(self, decision: Decision, outcome: Outcome) -> None:
        """Remove the pending mark, which was kept so that a rerun would do the last step."""
        outcome.lacks = None
        if outcome.written:
            outcome.state = "awaiting_owner"
            self._write_all([decision])

    def _fix_refused_services(self) -> None:
        """Retry the refused Services, and let them drop the ports that are taken."""
        learned = self._shared.learned
        refused, learned.refused_services = learned.refused_services or [], None
        self._write_all([self._plan.by_key[key] for key in dict.fromkeys(refused)])

    def _can_be_linked(self, decision: Decision) -> bool:
        failure = self._failures.get(decision.key)
        if self._outcomes[decision.key].state == "done" or (failure and failure.cure == "none"):
            return False
        return not self._uids.awaited_by(decision)

    def _is_held_back(self, decision: Decision) -> bool:
        """Return whether a write must wait for a failed object. If so, record it as failed too."""
        if decision.key in self._uids.written:
            return False
        cause = next(self._failed_before(decision), None)
        if cause:
            reason = f"it needs {cause}, which failed"
            self._failures[decision.key] = Failure(reason, "other objects")
        return cause is not None

    def _failed_before(self, decision: Decision) -> Iterator[Key]:
        for key in decision.relations.follows:
            if key in self._failures or (key in self._outcomes and self._outcomes[key].missed):
                yield key
        if not self._failures:
            return
        # An owner waits too, while a dependent that should come first may still succeed.
        dependents = filter(self._is_worth_waiting, self._plan.dependents.get(decision.key, ()))
        # A live object meets the requirement, even if its update failed.
        missing = (key for key in self._plan.requires(decision) if not self._is_live(key))
        for key in (*missing, *dependents):
            if key in self._failures and key not in self._uids.written:
                yield key

    def _is_live(self, key: Key) -> bool:
        planned = self._plan.by_key.get(key)
        return planned is not None and planned.exists and key not in self._uids.deleted

    def _is_worth_waiting(self, key: Key) -> bool:
        failure = self._failures.get(key)
        if failure is None or failure.cure != "time":
            return False
        return time.monotonic() - failure.since < self._writer.timeout

    def _try(self, item: tuple[Candidate, bytes]) -> None:
        candidate, body = item
        key, decision = candidate.key, self._plan.by_key[candidate.key]
        first_try, started = key not in self._outcomes, time.monotonic()
        if first_try:
            lacks = Lacks.DATA if key in self._filler.fillings else None
            lacks = Lacks.DUMP if key in self._loader.loads else lacks
            lacks = Lacks.HOOK if key in self._hooked else lacks
            lacks = Lacks.BACKEND if key in self._staged else lacks
            self._outcomes[key] = Outcome(decision.action, decision.reason, lacks=lacks)
            self._outcomes[key].marks = self._loader.marks_for(key)
            self._outcomes[key].warnings += filter(
                None, map(self._unready.get, decision.relations.follows)
            )
        outcome = self._outcomes[key]
        awaited = self._uids.awaited_by(decision)
        failure = self._run_step(decision, body, outcome)
        if failure or outcome.warnings:
            known = self._versions(candidate, body, with_live=bool(failure) or is_secret(key))
            outcome.warnings[:] = [scrubbed(warning, known) for warning in outcome.warnings]
            if failure:
                reason = self._dead_webhooks.explained(scrubbed(failure.reason, known))
                failure = failure._replace(reason=reason)
        with self._lock:
            earlier = self._failures.pop(key, None)
            if failure:
                self._failures[key] = failure._replace(since=(earlier and earlier.since) or started)
            else:
                self._successes += 1
            if first_try:
                for other in awaited:
                    self._awaiting[other].append(decision)
        if first_try:
            self._meter.advance(1, decision.type.id)

    def _run_step(self, decision: Decision, body: bytes, outcome: Outcome) -> Failure | None:
        """Try one object, and turn whatever concerns only that object into its failure."""
        try:
            self._write(decision, body, outcome)
            self._unreachable = 0
        except VolumeError as error:
            return Failure(str(error), "none")
        except RejectedError as error:
            action, reason, _ = error.rejection
            if action == "fail" or outcome.lacks in (Lacks.DATA, Lacks.DUMP):
                return Failure(reason, "none")
            outcome.action, outcome.reason, outcome.state = action, reason, "done"
            outcome.lacks = None if outcome.lacks is Lacks.BACKEND else outcome.lacks
        except ApiError as error:
            if error.is_permanent:
                return Failure(str(error), "none")
            return Failure(str(error), "time" if error.is_transient else "other objects")
        except UnreachableError as error:
            self._unreachable += 1
            if self._unreachable >= _UNREACHABLE_IN_A_ROW:
                raise
            return Failure(str(error), "time")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            crash = describe_crash(error, decision.key, is_secret(decision.key), decode(body))
            return Failure(f"kbackup itself failed ({crash}); -v shows the traceback", "none")
        return None

    def _write(self, decision: Decision, body: bytes, outcome: Outcome) -> None:
        key, lacks_data = decision.key, outcome.lacks is Lacks.DATA
        self._loader.before_write(key)
        if lacks_data:
            self._filler.before_write(key, partial(self._tell, key))
        if not (lacks_data and outcome.state == "done"):
            Step(self._shared, decision, body, outcome).run()
        if outcome.lacks is Lacks.BACKEND and not outcome.written:
            outcome.lacks = None  # Someone else has created it since the plan.
        if lacks_data:
            self._filler.after_write(decision, outcome, partial(self._tell, key))

    def _tell(self, key: Key, state: str) -> None:
        self._meter.advance(0, f"{key.namespace}/{key.name}: {state}")

    def _run_hook(self, key: Key) -> None:
        outcome = self._outcomes.get(key)
        if outcome is None or key in self._failures:
            return
        if outcome.written:
            self._tell(key, "its restore hook")
            seconds = self._shared.engine.inputs.options._long_timeout
            problem, fails = run_restore_hook(self._writer.client, self._plan.by_key[key], seconds)
            if problem and fails:
                self._failures[key] = Failure(problem, "none")
                return
            outcome.warnings += filter(None, [problem])
        self._finish(self._plan.by_key[key], outcome)

    def _versions(
        self, candidate: Candidate, body: bytes, with_live: bool
    ) -> list[Manifest | None]:
        """Return the object as saved, as sent and as live, for scrubbing messages.

        A server or webhook may quote any of these.
        """
        known: list[Manifest | None] = [decode(body)]
        with contextlib.suppress(Error):
            prepared = self._shared.engine.for_create(candidate.entry.key, decode(body))
            if isinstance(prepared, Prepared):
                known.append(prepared.body)
            key = candidate.key
            if with_live and not self._unreachable:
                known.append(self._writer.client.get(candidate.type, key.namespace, key.name))
        return known

    def _retry(self) -> None:
        """Retry the failed objects for as long as one succeeds, or waiting may help."""
        delay = 0.1
        while keys := {key for key, failure in self._failures.items() if failure.cure != "none"}:
            before, worth_waiting = self._successes, any(map(self._is_worth_waiting, keys))
            for wave in self._plan.waves:
                self._write_all(
                    [d for d in wave.decisions if d.key in keys and d.key in self._failures]
                )
            if self._successes > before:
                continue
            if not worth_waiting:
                return
            self._meter.advance(0, f"retrying {min(keys)}")
            pause(delay)
            delay = min(delay * 2, 3)
