"""A paused restore, which starts no Pod. A later update without `paused` undoes all of this."""

from collections.abc import Collection

from kbackup._base.text import counted, some_of
from kbackup._kube.backends import service_references
from kbackup._kube.hosts import ROUTING
from kbackup._kube.identity import CRD, Key, is_builtin_group
from kbackup._kube.manifests import kind_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._rules.builtin import stateful_claims
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule

_SCALED = ("Deployment.apps", "StatefulSet.apps", "ReplicaSet.apps", "ReplicationController")
_SUSPENDED = ("Job.batch", "CronJob.batch")


@rule("Pod", "DaemonSet.apps", "ScaledObject.keda.sh", "ScaledJob.keda.sh", stage="rewrite")
def skip_what_cannot_pause(_: Manifest, restore: RestoreContext) -> None:
    if restore.options.paused:
        left = "the live one is left as it is" if restore.existing else "it is left out"
        restore.skip(f"it cannot be paused, so {left}")


@rule("HorizontalPodAutoscaler.autoscaling", stage="rewrite")
def skip_scaling_from_zero(autoscaler: Manifest, restore: RestoreContext) -> None:
    """In a paused restore, skip an autoscaler whose `minReplicas` is 0.

    Any other autoscaler leaves a workload with no replicas alone.
    """
    if restore.options.paused and dig(autoscaler, "spec", "minReplicas") == 0:
        restore.skip("it would scale its paused workload up from zero")


@rule(*_SCALED, *_SUSPENDED, stage="rewrite")
def pause_workload(workload: Manifest, restore: RestoreContext) -> None:
    if not restore.options.paused:
        return
    if restore.source.kind == "StatefulSet":
        # Scaled to zero it would name no claims, but it needs them once it is started.
        stateful_claims.wait_for_claims(workload, restore)
    _pause(workload, restore)


@rule(*_SCALED, *_SUSPENDED)
def pause_after_transforms(workload: Manifest, restore: RestoreContext) -> None:
    if restore.options.paused and restore.side == "saved":
        _pause(workload, restore)


def _pause(workload: Manifest, restore: RestoreContext) -> None:
    kind, controller = restore.source.qualified_kind, controller_of(workload)
    is_history = kind == "ReplicaSet.apps"
    if is_history and controller and restore.selected(kind_of(controller), controller["name"]):
        return  # Any restore leaves the scaling of this ReplicaSet to its controller.
    if kind == "Job.batch" and _stays_finished(workload, restore):
        return
    if kind in _SCALED:
        _scale_to_zero(workload.setdefault("spec", {}), restore)
    else:
        _suspend(workload, restore)
    if controller and not is_builtin_group(Key.of(kind_of(controller), "").group):
        restore.warn(f"the operator of its {controller['kind']} may start it again")
    running = dig(restore.existing, "status", "active" if kind == "Job.batch" else "replicas")
    if running and restore.updates_existing:
        restore.warn(f"it is running, and pausing it stops {counted(running, 'Pod')}")


def _scale_to_zero(spec: Manifest, restore: RestoreContext) -> None:
    if replicas := spec.get("replicas", 1):
        restore.note(f"it is paused at 0 of {counted(replicas, 'replica')}")
    spec["replicas"] = 0
    if dig(spec, "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete":
        spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] = "Retain"
        restore.note("whenScaled is Retain meanwhile, so that its claims stay")


def _suspend(workload: Manifest, restore: RestoreContext) -> None:
    if restore.source.kind == "CronJob":
        drop(workload, "status", "active")  # Those Jobs are skipped.
    if dig(workload, "spec", "suspend"):
        return
    if kind_of(controller_of(workload)) == "CronJob.batch":
        # No later restore would resume the Job, since a live CronJob's Jobs are skipped.
        restore.skip("it is an unfinished run of a CronJob, and the restore is paused")
    workload.setdefault("spec", {})["suspend"] = True
    restore.note("it is suspended")


def _stays_finished(job: Manifest, restore: RestoreContext) -> bool:
    conditions = each(restore.existing if restore.comparing else job, "status", "conditions")
    return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)


@rule(CRD, stage="rewrite")
def warn_of_paused_conversion(definition: Manifest, restore: RestoreContext) -> None:
    if not restore.options.paused or restore.existing:
        return
    for service in service_references(definition):
        if restore.selected("Service", service.get("name", ""), service.get("namespace")):
            restore.warn("its backend is paused, so the requests that it handles may fail")


def paused_warnings(written: Collection[Key]) -> list[str]:
    """Return the warnings for a paused plan as a whole, given the objects that it writes."""
    warnings = [
        "To start what is paused, repeat this restore with --existing update and no --paused."
    ]
    custom = {key.qualified_kind for key in written if not is_builtin_group(key.group)}
    if unknown := sorted(custom - ROUTING.keys() - POD_SPEC_PATHS.keys()):
        warnings.append(
            "A custom resource is paused only where its row says so, and an operator that is "
            f"running may start Pods for the others: {some_of(unknown, 10)}. --exclude-kind "
            "leaves them out."
        )
    return warnings
