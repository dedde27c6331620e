"""Finding the restore hooks of the workloads that a plan creates."""

from collections.abc import Mapping

from msgspec.structs import replace

from kbackup._kube.manifests import Manifest, controller_of, dig, key_of, kind_of
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision, Resume, with_bodies
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._volumes.hook_annotations import AFTER_RESTORE, INIT, hook_in
from kbackup._volumes.users import WORKLOAD_KINDS, pod_template

_MARK = b".hook.restore.velero.io/"
_KEEP_RUNNING = (
    "Pod",
    "StatefulSet.apps",
    "Deployment.apps",
    "DaemonSet.apps",
    "ReplicationController",
)


def plan_hooks(decided: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Find the workloads whose Pods have a restore hook, and warn of hooks that are not run."""
    objects, engine, options = inputs.request.objects, inputs.engine, inputs.options
    if not (options.hooks or (options.hooks is None and options.volume_data and objects.volumes)):
        return PlanChanges()
    kinds = ("Pod", *WORKLOAD_KINDS)
    chosen = [d.candidate for d in decided.values() if d.key.qualified_kind in kinds]
    changed, hooked = [], []
    for candidate, body in with_bodies(objects, chosen, lambda *_: None):
        source = candidate.entry.key
        decision = decided[source]
        if _MARK not in body:
            continue
        if isinstance(decision, Create | Resume):
            prepared = engine.for_create(source, candidate.manifest(body))
            assert isinstance(prepared, Prepared)
            runs, warnings = _judge(prepared.body, options.paused)
        else:
            runs, warnings = False, _lost_with_its_pod(candidate.manifest(body), decision, engine)
        reason = f"{decision.reason}; its restore hook is run" if runs else decision.reason
        changed.append(replace(decision, reason=reason).warned(*warnings))
        if runs:
            hooked.append(decision.key)
    return PlanChanges(changed, hooked=hooked)


def _annotations(manifest: Manifest) -> Mapping[str, str]:
    return dig(pod_template(manifest), "metadata", "annotations") or {}


def _judge(manifest: Manifest, is_paused: bool) -> tuple[bool, list[str]]:
    annotations, warnings = _annotations(manifest), []
    if f"{INIT}container-image" in annotations:
        warnings.append("its init hook is not run; make that an init container of its own")
    if hook_in(annotations, AFTER_RESTORE) is None:
        return False, warnings
    if is_paused or key_of(manifest).qualified_kind not in _KEEP_RUNNING:
        why = "it is paused" if is_paused else "its Pods do not keep running"
        return False, [*warnings, f"its restore hook is not run, because {why}"]
    return True, warnings


def _lost_with_its_pod(manifest: Manifest, decision: Decision, engine: RuleEngine) -> list[str]:
    """Warn of a hook that was put on a controller's Pod, and not into its template."""
    controller = controller_of(manifest)
    if decision.type.id != "pods" or decision.live_uid or controller is None:
        return []
    inputs, namespace = engine.inputs, manifest["metadata"]["namespace"]
    owner = inputs.saved.get(inputs.key(kind_of(controller), controller["name"], namespace))
    template = dig(owner, "spec", "template", "metadata", "annotations") or {}
    own = (name for name in _annotations(manifest) if _MARK.decode() in name)
    if all(name in template for name in own):
        return []
    return ["its restore hook is not run, because its controller's template lacks it"]
