"""Restoring into temporary namespaces of a real cluster, checking the copy, and removing it."""

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kbackup._base.errors import ClusterError, UsageError
from kbackup._base.signals import despite_deadline, unwinding_on_sigterm
from kbackup._base.text import some_of
from kbackup._base.threads import despite_cancellation
from kbackup._base.wording import note_verbatim
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import reporting
from kbackup._drill.live import policies, preflight, removal
from kbackup._drill.live.check import Check, checked_command, run_check
from kbackup._drill.live.confining import WORKLOADS, Confinement
from kbackup._drill.live.findings import findings_of
from kbackup._drill.live.namespaces import DrillNamespaces
from kbackup._drill.live.probe import NetworkProbe, UnprovenError
from kbackup._drill.live.watching import watch_pods
from kbackup._drill.trial import Rehearsal, Trial, TrialFindings
from kbackup._kube.addons import is_system_namespace
from kbackup._model.progress import Meter
from kbackup._model.redaction import scrubbed
from kbackup._restore import run
from kbackup._restore.apply.wait import await_ready
from kbackup._restore.planning import plan_restore
from kbackup._restore.ready import ReadyPlan, refuse_unless_allowed
from kbackup._results.restore import ReportInfo
from kbackup._rules.lookups import SavedLookup
from kbackup.stores import MemoryStore

log = logging.getLogger("kbackup")

_SHOWN_LINES = 15
_NOT_FOR_A_DRILL = {
    "namespace_map": "--map-namespace",
    "existing": "--existing",
    "prune": "--prune",
    "paused": "--paused",
    "rebind_volumes": "--rebind-volumes",
    "overwrite_volumes": "--overwrite-volumes",
    "bypass_webhooks": "--bypass-webhook",
    "with_infrastructure": "--with-infrastructure",
}


def live_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a caller's restore arguments, with those that a live drill needs."""
    for name, flag in _NOT_FOR_A_DRILL.items():
        if given.get(name):
            raise UsageError(f"A live drill runs a copy in namespaces of its own, without {flag}.")
    return {**given, "empty_volumes": True}


def live_trial(cluster: Cluster, check: Check | None, allow_network: bool) -> Trial:
    if check is not None:
        checked_command(check)
    return Trial(lambda given: _LiveDrill(given, cluster, check, allow_network).run(), live=True)


@dataclass
class _LiveDrill:
    """One live drill."""

    rehearsal: Rehearsal
    cluster: Cluster
    check: Check | None
    allow_network: bool

    def __post_init__(self) -> None:
        self._client = client_of(self.cluster)
        self._own = DrillNamespaces(self._client)
        self._saved = SavedLookup(self.rehearsal.objects, salvage=True)
        self._namespaces = {name: self._own.name_for(name) for name in self._saved_namespaces()}
        self._left: list[str] = []

    def run(self) -> TrialFindings:
        preflight.refuse_without_rights(self._client)
        started = time.monotonic()
        confinement = Confinement(self._namespaces, self._services())
        ready = self._plan(confinement)
        planning = time.monotonic() - started
        warnings = removal.remove_abandoned(self._client, self._own.server_time())
        with unwinding_on_sigterm(), self._removed_afterwards():
            self._isolate()
            started = time.monotonic()
            report = self._restore(ready)
            seconds = planning + time.monotonic() - started
            with reporting(self.rehearsal.progress) as callback, Meter(callback, "wait") as meter:
                pods = watch_pods(self._client, self._namespaces.values(), meter)
            found = findings_of(ready, report, confinement, pods, not self.allow_network)
            found = self._checked(replace(found, time_to_recover=seconds))
        # One that was killed a moment before this began has been silent for long enough by now.
        with contextlib.suppress(ClusterError):
            warnings = warnings or removal.remove_abandoned(self._client, self._own.server_time())
        problems = ["not all of the copy could be removed"] if self._left else []
        return replace(
            found,
            problems=(*found.problems, *problems),
            warnings=(*found.warnings, *warnings, *self._left),
        )

    def _saved_namespaces(self) -> list[str]:
        """Return the selected namespaces: those that are named first, then those with workloads."""
        objects, named = self.rehearsal.objects, list(self.rehearsal.filters.namespaces)
        selection = objects.selection(self.rehearsal.filters, self.rehearsal.options.salvage)
        has_workloads: dict[str, bool] = {}
        for entry in objects.select(selection):
            if (name := entry.namespace) and (name in named or not is_system_namespace(name)):
                is_workload = entry.type.qualified_kind in WORKLOADS
                has_workloads[name] = has_workloads.get(name, False) or is_workload
        if not has_workloads:
            raise UsageError(
                "Nothing in an application's namespace is selected, so nothing can run."
            )

        def rank(name: str) -> tuple[int, bool, str]:
            return [*named, name].index(name), not has_workloads[name], name

        return sorted(has_workloads, key=rank)

    def _services(self) -> dict[str, list[str]]:
        objects = self.rehearsal.objects
        type = objects.catalog.named("Service")
        return {
            name: [entry.name for entry in objects.entries(type, name)] if type else []
            for name in self._namespaces
        }

    def _plan(self, confinement: Confinement) -> ReadyPlan:
        """Plan before any namespace exists, so that every refusal precedes the first write."""
        given = self.rehearsal
        options = given.options.model_copy(update={"namespace_map": self._namespaces})
        chosen = given.objects, self.cluster, given.filters, options, given.progress
        ready = plan_restore(*chosen, extra_rules=confinement.rules(), purpose="live drill")
        refuse_unless_allowed(ready)
        preflight.refuse_unsafe_plan(ready, set(self._namespaces.values()))
        return ready

    def _isolate(self) -> None:
        """Make the namespaces with their policies, and prove that those are enforced."""
        client, own, copies = self._client, self._own, list(self._namespaces.values())
        for name in copies:
            own.create(name)
            policies.confine_namespace(client, name, own.id)
        if self.allow_network:
            return
        own.create(own.outside)
        policies.open_namespace(client, own.outside)
        try:
            with reporting(self.rehearsal.progress) as callback, Meter(callback, "wait") as meter:
                probe = NetworkProbe(client, self.rehearsal.options, partial(meter.advance, 0))
                probe.prove(copies[0], own.outside)
            if others := [p for name in copies for p in policies.loosening_policies(client, name)]:
                raise UnprovenError(f"the cluster has added the NetworkPolicy {some_of(others)}")
        except UnprovenError as error:
            raise UsageError(
                "Nothing was restored, because the cluster is not known to keep the copy off the "
                f"network: {error}. The copy holds the backup's Secrets, and could use them "
                f"against production. {error.advice}, or pass --allow-network."
            ) from None

    def _restore(self, ready: ReadyPlan) -> ReportInfo:
        """Apply the plan, and wait for the workloads. Its record is kept only in memory."""
        keeping = run.keeping_for(ready, safety_store=MemoryStore(), no_encryption=True)
        with reporting(self.rehearsal.progress) as callback:
            report = run.apply(ready, keeping, False, callback)
            if report.interrupted:
                raise KeyboardInterrupt
            created = (each.key for each in report.items if each.action == "create")
            types = {key: ready.planned.plan.by_key[key].type for key in created}
            workloads = [pair for pair in types.items() if pair[0].qualified_kind in WORKLOADS]
            with Meter(callback, "wait") as meter:
                seconds = self.rehearsal.options._long_timeout
                not_ready = await_ready(self._client, workloads, seconds, meter)
        return report.model_copy(update={"not_ready": tuple(not_ready)})

    def _checked(self, found: TrialFindings) -> TrialFindings:
        if self.check is None or found.failures or found.problems:
            is_back = not (found.failures or found.problems)
            seconds = found.time_to_recover if is_back else None
            untried = (*found.never_tried, "a check of the application")
            return replace(found, never_tried=untried, time_to_recover=seconds)
        log.info("Running the check.")
        seconds = self.rehearsal.options._long_timeout
        problem, said = run_check(self.check, self._client, self._namespaces, seconds)
        found = replace(found, exercised=(*found.exercised, "the check"), checked=True)
        if not problem:
            return found
        secrets = [each for name in self._namespaces for each in self._saved.all("Secret", name)]
        said = scrubbed(said, [*secrets, {"output": said}])
        lines = [line for line in said.splitlines() if line.strip()][-_SHOWN_LINES:]
        warnings = [f"The check said: {note_verbatim(line)}" for line in lines]
        return replace(found, problems=(problem,), warnings=(*found.warnings, *warnings))

    @contextlib.contextmanager
    def _removed_afterwards(self) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.closing(self._own), despite_cancellation(), despite_deadline():
                self._remove()

    def _remove(self) -> None:
        names = self._own.made
        log.info("Removing %s.", some_of(names))
        try:
            left = removal.remove(self._client, names)
        except KeyboardInterrupt:
            log.warning("The next live drill removes what is left of %s.", some_of(names))
            raise
        if left:
            self._left = [f"The drill has left {some_of(left)}. The next live drill tries again."]
            log.warning("%s", self._left[0])
