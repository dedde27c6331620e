"""Putting webhooks and APIServices into force only when their backends can answer."""

from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from kbackup._base.text import some_of
from kbackup._kube.addons import ADDON_WORKLOADS
from kbackup._kube.backends import (
    MUTATING,
    WEBHOOK_KINDS,
    applies_in,
    applies_to,
    backend_of,
    backends_of,
    fails_closed,
    is_called_for,
    pod_labels_of,
    required_backends,
    resources_of,
    selects_pods_of,
)
from kbackup._kube.identity import API_SERVICE, Key
from kbackup._kube.manifests import Manifest, dig, each, key_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._model.relaxed_webhooks import AWAITING, relaxed_in
from kbackup._restore.backend_types import BackendPlan, CalledService
from kbackup._restore.plan.steps.bypass import BypassChoice, blocked_services, plan_bypass
from kbackup._restore.plan.steps.outlook import Outlook
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision, Resume, Skip, Unchanged, Update, following
from kbackup._rules.engine import Prepared
from kbackup.rules import Phase

_SERVERS = (*ADDON_WORKLOADS, "Pod")
# A saved bare Pod has been mutated already.
_MAKE_PODS = tuple(POD_SPEC_PATHS.keys() - {"Pod", "PodTemplate", "ControllerRevision.apps"})


def plan_backends(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Hold back what has no backend, and start workloads after the webhooks that mutate them."""
    return _BackendPlanner(decisions, inputs).run()


class _BackendPlanner:
    """Decides on the webhook configurations and APIServices of one plan."""

    def __init__(self, decisions: Decisions, inputs: PlanInputs) -> None:
        self._inputs, self._outlook = inputs, Outlook(decisions, inputs)
        self._planned = {
            each.key: each
            for each in decisions.values()
            if each.type.qualified_kind in (*WEBHOOK_KINDS, API_SERVICE)
        }
        self._live = {key_of(c): c for kind in WEBHOOK_KINDS for c in self._outlook.all_live(kind)}
        self._in_force = dict(self._live)
        """The configurations and written APIServices, as they will be."""
        self._changed: dict[Key, Decision] = {}
        self._staged: set[Key] = set()
        self._lacking: list[tuple[Key, str]] = []
        self._servers = cache(self._find_servers)

    def run(self) -> PlanChanges:
        outlook = self._outlook
        for decision, prepared in outlook.prepared(outlook.writes(*WEBHOOK_KINDS, API_SERVICE)):
            self._admit(decision, prepared.body)
        warnings = list(self._resume_open_ones())
        if self._inputs.options.paused:
            self._keep_backends_running()
        injectors = self._order_injectors()
        bypass = plan_bypass(self._live, outlook, self._inputs.options)
        others = {key: live for key, live in self._live.items() if key not in bypass.wanted}
        self._changed |= {d.key: d for d in blocked_services(others, outlook, self._inputs)}
        plan = self._plan(injectors, bypass)
        warnings += bypass.warnings
        return PlanChanges(self._changed.values(), warnings, backends=plan, lacking=self._lacking)

    def _plan(self, injectors: set[Key], bypass: BypassChoice) -> BackendPlan:
        awaited = self._staged | injectors | bypass.wanted
        backends = {
            key: tuple(map(self._backend, required_backends(wanted) or backends_of(wanted)))
            for key, wanted in self._in_force.items()
            if key in awaited
        }
        has_nodes = not awaited or self._outlook.nodes != []
        return BackendPlan(backends, self._staged, injectors, bypass.wanted, bypass.left, has_nodes)

    def _admit(self, decision: Decision, wanted: Manifest) -> None:
        """Hold an object back, or choose how it comes into force."""
        key, required = decision.key, required_backends(wanted)
        earlier = required_backends(self._outlook.live(key) or wanted) if decision.exists else ()
        if missing := [s for s in required if s not in earlier and self._outlook.lacks(s)]:
            self._hold_back(decision, wanted, missing)
            return
        is_paused = self._inputs.options.paused and any(map(self._is_paused, backends_of(wanted)))
        if is_paused and isinstance(decision, Create):
            reason = "its backend is paused, so it comes with the restore that starts the backend"
            self._changed[key] = decision.skipped(reason).warned(f"{_effect(key)} until then")
            return
        self._in_force[key] = wanted
        if isinstance(decision, Update) and not relaxed_in(self._live.get(key), AWAITING):
            return
        if required and decision.live_uid is None and self._outlook.nodes == []:
            warning = (
                f"the target has no nodes to run {some_of(required)}, and until that runs, "
                f"{_harm(wanted)}"
            )
            self._changed[key] = decision.warned(warning)
        elif required or any(map(fails_closed, each(wanted, "webhooks"))):
            self._staged.add(key)

    def _hold_back(self, decision: Decision, wanted: Manifest, missing: list[Key]) -> None:
        key = decision.key
        reason = (
            f"it is held back, because {some_of(missing)} is neither restored nor live, and "
            f"{_harm(wanted)}. Restore that too, or pass --exclude-name {key.kind}/{key.name}"
        )
        self._changed[key] = decision.failed(reason, "dependency")
        self._lacking.append((key, reason))

    def _resume_open_ones(self) -> Iterator[str]:
        """Finish the configurations that an earlier restore left open, or warn of them."""
        for key, live in self._live.items():
            if key in self._staged or not relaxed_in(live, AWAITING):
                continue
            planned, uid = self._planned.get(key), live["metadata"]["uid"]
            if isinstance(planned, Unchanged) or (isinstance(planned, Skip) and planned.differs):
                why = "an earlier restore left it failing open"
                resumed = Resume(candidate=planned.candidate, reason=why, live_uid=uid)
                self._changed[key] = replace(resumed, relations=planned.relations)
                self._staged.add(key)
            else:
                yield (
                    f"{key} fails open, because its backend did not answer during an earlier "
                    "restore. Run that restore again to close it."
                )

    def _keep_backends_running(self) -> None:
        """Do not pause the backend of a live webhook, which would then refuse to let it start."""
        for key, live in self._live.items():
            for workload in (w for s in required_backends(live) for w in self._servers(s)):
                decision = self._outlook.write_of(key_of(workload))
                if decision and decision.exists:
                    skip = decision.skipped(f"it is not paused, because it serves {key}")
                    self._changed[decision.key] = skip.warned("it keeps running as it is")

    def _order_injectors(self) -> set[Key]:
        """Make workloads wait for the webhooks that mutate their Pods, and return those."""
        injectors = {key: c for key, c in self._in_force.items() if self._is_new_injector(key, c)}
        if not injectors:
            return set()
        servers = {key_of(w) for c in injectors.values() for w in self._servers_of(c)}
        workloads = self._outlook.prepared(self._outlook.writes(*_MAKE_PODS))
        mutated: dict[Key, list[Decision]] = {key: [] for key in injectors}
        for decision, prepared in ((d, p) for d, p in workloads if _starts_pods(p)):
            for key in (key for key, c in injectors.items() if self._mutates(c, prepared.body)):
                mutated[key].append(decision)
        awaited = set()
        for key, decisions in mutated.items():
            first = [each for each in decisions if each.key in servers]
            if not self._can_come_early(key, covers_backends=bool(first)):
                first = decisions
            early = {each.key for each in first}
            if later := [each for each in decisions if each.key not in early]:
                self._put_after(key, later)
                awaited.add(key)
            self._warn_of_unmutated(key, first, later)
        return awaited

    def _is_new_injector(self, key: Key, configuration: Manifest) -> bool:
        """Return whether a webhook mutates Pods, and does not work before this restore."""
        hooks = each(configuration, "webhooks") if key.qualified_kind == MUTATING else ()
        if not any(is_called_for(webhook, "", "pods") for webhook in hooks):
            return False
        if key in self._staged or self._outlook.write_of(key):
            return True
        return any(self._is_started(service) for service in backends_of(configuration))

    def _mutates(self, configuration: Manifest, workload: Manifest) -> bool:
        labels = self._outlook.namespace_labels(workload["metadata"]["namespace"])
        return any(
            is_called_for(webhook, "", "pods")
            and applies_in(webhook, labels)
            and applies_to(webhook, pod_labels_of(workload))
            for webhook in each(configuration, "webhooks")
        )

    def _can_come_early(self, key: Key, covers_backends: bool) -> bool:
        """Return whether a configuration can be written without blocking the rest."""
        closed = list(filter(fails_closed, each(self._in_force[key], "webhooks")))
        if key in self._staged or key in self._live or not closed:
            return True
        covered = {name for rule in each(closed, "rules") for name in rule.get("resources") or ()}
        return covered <= {"pods"} and not covers_backends

    def _put_after(self, injector: Key, workloads: list[Decision]) -> None:
        for workload in workloads:
            waiting = following(self._changed.get(workload.key, workload), [injector])
            self._changed[workload.key] = _in_phase(waiting, Phase.INJECTED_WORKLOADS)
        # Some backends become ready only once all of their configurations exist.
        homes = {service.namespace for service in backends_of(self._in_force[injector])}
        for key, other in self._in_force.items():
            is_beside = any(service.namespace in homes for service in backends_of(other))
            is_harmless = key in self._staged or not required_backends(other)
            decision = self._changed.get(key) or self._outlook.write_of(key)
            if decision and (key == injector or (is_beside and is_harmless)):
                self._changed[key] = _in_phase(decision, Phase.INJECTORS)

    def _warn_of_unmutated(self, key: Key, first: list[Decision], later: list[Decision]) -> None:
        """Warn on a written configuration of the workloads whose Pods it does not get to see."""
        decision = self._changed.get(key) or self._outlook.write_of(key)
        hooks = each(self._in_force[key], "webhooks")
        if self._outlook.nodes == [] and any(backend_of(h) and not fails_closed(h) for h in hooks):
            first = [*first, *later]
        if decision and first:
            self._changed[key] = decision.warned(
                f"the Pods of {some_of((each.key for each in first), 3)} start before its backend "
                "runs, and are not mutated by it; restart those that need it"
            )

    def _backend(self, service: Key) -> CalledService:
        labels = dig(self._outlook.get(service), "spec", "selector") or {}
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        return CalledService(service, selector, self._is_started(service))

    def _is_started(self, service: Key) -> bool:
        if not any(d.key.namespace == service.namespace for d in self._outlook.writes(*_SERVERS)):
            return False
        return any(self._outlook.write_of(key_of(each)) for each in self._servers(service))

    def _is_paused(self, service: Key) -> bool:
        """Return whether a Service has a selector, and no live workload that runs its Pods."""
        manifest = self._outlook.get(service)
        live = (w for kind in _SERVERS for w in self._outlook.all_live(kind, service.namespace))
        running = (each for each in live if dig(each, "spec", "replicas") != 0)
        if manifest is None or not dig(manifest, "spec", "selector"):
            return False
        return not any(selects_pods_of(manifest, workload) for workload in running)

    def _servers_of(self, configuration: Manifest) -> Iterable[Manifest]:
        return (each for service in backends_of(configuration) for each in self._servers(service))

    def _find_servers(self, service: Key) -> list[Manifest]:
        """Return the workloads, restored or live, whose Pods a Service selects."""
        manifest = self._outlook.get(service)
        around = (w for kind in _SERVERS for w in self._outlook.all(kind, service.namespace))
        return [each for each in around if selects_pods_of(manifest, each)] if manifest else []


def _starts_pods(workload: Prepared) -> bool:
    spec, effects = workload.body.get("spec") or {}, workload.effects
    is_over = effects.requires_status and workload.key.kind == "Job"
    is_history = effects.left_to_controller and workload.key.kind != "Job"
    return not (is_over or is_history or spec.get("replicas") == 0 or spec.get("suspend"))


def _in_phase(decision: Decision, phase: Phase) -> Decision:
    return replace(decision, relations=replace(decision.relations, phase=phase))


def _effect(key: Key) -> str:
    return "its API is not served" if key.qualified_kind == API_SERVICE else "it is not in force"


def _harm(manifest: Manifest) -> str:
    """Say what an object does to the cluster while its backend is down."""
    if manifest["kind"] == "APIService":
        return "no namespace could be deleted"
    closed = list(filter(fails_closed, each(manifest, "webhooks")))
    return f"it would refuse writes of {resources_of(closed)}"
