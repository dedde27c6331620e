"""Jobs and the controllers of Pods."""

from kbackup._kube.controllers import held_revision
from kbackup._kube.manifests import kind_of
from kbackup._kube.pods import is_finished, why_pods_stay
from kbackup._kube.selectors import Selector
from kbackup._rules.originals import is_updated, is_written, live_original
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule

ROLLOUT_ANNOTATIONS = (
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
)

_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
# Newer servers accept a final condition only beside the one that announces it.
_ANNOUNCED_BY = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}


@rule("Job.batch")
def drop_generated_selector(job: Manifest, _: RestoreContext) -> None:
    """Drop a Job's generated selector and labels, which hold the old UID."""
    if not dig(job, "spec", "manualSelector"):
        drop(job, "spec", "selector")
        for label in _UID_LABELS:
            drop(job, "metadata", "labels", label)
            drop(job, "spec", "template", "metadata", "labels", label)


@rule("Job.batch")
def keep_finished(job: Manifest, restore: RestoreContext) -> None:
    """Restore a finished Job without running it again.

    The Job is created suspended, so its status is back before its controller can start a Pod.
    """
    conditions = {c["type"]: c for c in each(job, "status", "conditions") if c["status"] == "True"}
    final = next((name for name in _ANNOUNCED_BY if name in conditions), None)
    if final is None or restore.comparing:
        return
    if _ANNOUNCED_BY[final] not in conditions:
        job["status"]["conditions"].insert(0, {**conditions[final], "type": _ANNOUNCED_BY[final]})
    restore.keep_status(required=True)
    restore.patch_afterwards({"spec": {"suspend": job["spec"].get("suspend", False)}})
    job["spec"]["suspend"] = True
    restore.note(f"it comes back {final}, and does not run again")


@rule("Job.batch")
def let_running_jobs_finish(_: Manifest, restore: RestoreContext) -> None:
    """Forbid replacing a running Job.

    A new Job does not select the old one's Pods, and would do their work a second time.
    """
    if dig(restore.existing, "status", "active"):
        restore.never_replace("it is running; let it finish, or delete it first")


@rule("CronJob.batch")
def remember_running_jobs(cron_job: Manifest, restore: RestoreContext) -> None:
    """Restore `status.active` for a CronJob that does not allow concurrent runs.

    A CronJob knows its running Jobs only from its status, and would start another beside them.
    """
    if restore.comparing or dig(cron_job, "spec", "concurrencyPolicy") in (None, "Allow"):
        return
    if active := dig(cron_job, "status", "active"):
        cron_job["status"] = {"active": active}
        restore.keep_status()


@rule("ReplicaSet.apps")
def leave_scaling_to_controller(history: Manifest, restore: RestoreContext) -> None:
    """Restore a controlled ReplicaSet with only as many replicas as it has Pods to adopt.

    With its saved replicas it would start Pods, whatever becomes of its Deployment.
    """
    controller = controller_of(history)
    if not (controller and restore.selected(kind_of(controller), controller["name"])):
        return
    replicas = drop(history, "spec", "replicas")
    if restore.comparing:
        for annotation in ("desired-replicas", "max-replicas"):
            drop(history, "metadata", "annotations", f"deployment.kubernetes.io/{annotation}")
        return
    history.setdefault("spec", {})["replicas"] = 0
    if not replicas:
        return
    history["spec"]["replicas"] = min(replicas, _count_orphans(history, restore))
    restore.note(f"its {controller['kind']} scales it")
    owner = restore.saved(kind_of(controller), controller["name"])
    revisions = [
        dig(item, "metadata", "annotations", ROLLOUT_ANNOTATIONS[0]) for item in (history, owner)
    ]
    if all(revisions) and revisions[0] != revisions[1]:
        restore.warn(
            f"a rollout was unfinished, and its {replicas} older Pods are not started again"
        )


def _count_orphans(replica_set: Manifest, restore: RestoreContext) -> int:
    """Count the live Pods that a ReplicaSet will adopt. It deletes any beyond its replicas."""
    selector = Selector.from_manifest(dig(replica_set, "spec", "selector") or {})
    return sum(
        selector.matches(pod["metadata"].get("labels") or {})
        for pod in restore.all_live("Pod")
        if not (controller_of(pod) or pod["metadata"].get("deletionTimestamp"))
        and not is_finished(pod)
    )


def describe_lost_hold(revision: str) -> str:
    return f"its partition held Pods at the revision {revision}, and no longer does"


@rule("StatefulSet.apps")
def warn_of_lost_partition(workload: Manifest, restore: RestoreContext) -> None:
    """Warn where a set cannot be brought to hold Pods at the saved revision.

    Only a new set with replicas can, since a controller never goes back to an older revision.
    """
    held = held_revision(workload)
    if held is None or restore.side != "saved":
        return
    if restore.comparing and dig(restore.existing, "status", "currentRevision") != held.name:
        restore.warn(describe_lost_hold(held.name))
    elif not restore.comparing and restore.options.paused:
        restore.warn(
            f"with no replicas it forgets that its partition held Pods at {held.name}; "
            "to keep that, delete it and restore it without --paused"
        )


@rule("StatefulSet.apps", "DaemonSet.apps")
def warn_of_pods_that_were_not_updated(workload: Manifest, restore: RestoreContext) -> None:
    """Warn if Pods ran an older template under OnDelete, where every new Pod gets the newest."""
    if restore.comparing or dig(workload, "spec", "updateStrategy", "type") != "OnDelete":
        return
    status = workload.get("status") or {}
    running = status.get("replicas") or status.get("currentNumberScheduled") or 0
    updated = status.get("updatedReplicas") or status.get("updatedNumberScheduled") or 0
    if running > updated:
        restore.warn(
            f"{running - updated} of its {running} Pods ran an older template, but with "
            "updateStrategy OnDelete every new Pod gets the saved one"
        )


@rule("Deployment.apps", "DaemonSet.apps")
def ignore_rollout_counters(workload: Manifest, restore: RestoreContext) -> None:
    if restore.comparing:
        for annotation in ROLLOUT_ANNOTATIONS:
            drop(workload, "metadata", "annotations", annotation)


@rule("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps")
def warn_of_shared_labels(workload: Manifest, restore: RestoreContext) -> None:
    metadata = workload["metadata"]
    same_place = metadata.get("namespace") == restore.source.namespace
    if not same_place or metadata["name"] == restore.source.name or restore.comparing:
        return
    saved = restore.saved(restore.source.qualified_kind, restore.source.name)
    if _pod_labels(saved or workload) == _pod_labels(workload):
        restore.warn("its Pods have the original's labels, so the same Services select them")


@rule("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicationController", "Pod")
def hold_back_from_live_services(workload: Manifest, restore: RestoreContext) -> None:
    """Fail a renamed copy whose Pods would get a share of the original's Service traffic."""
    is_in_place = workload["metadata"].get("namespace") == restore.source.namespace
    if not (restore.is_copy and is_in_place and is_written(restore)):
        return
    own, earlier = _running_labels(workload), _running_labels(restore.existing)
    original = live_original(restore) if own and own != earlier else None
    if original is None:
        return
    may_list = restore.may_read("Service")
    for service in restore.all_live("Service") if may_list else restore.all_saved("Service"):
        selector = (dig(service, "spec", "selector") or {}).items()
        is_shared = selector <= own.items() and selector <= _pod_labels(original).items()
        if selector and is_shared and not selector <= earlier.items():
            restore.fail(
                f"the Service {service['metadata']['name']} would send it the original's traffic. "
                "Give its Pods other labels with a --transform, or use --map-namespace or --paused"
            )


def _pod_labels(workload: Manifest) -> Manifest:
    template = dig(workload, "spec", "template") or workload
    return dig(template, "metadata", "labels") or {}


def _running_labels(workload: Manifest | None) -> Manifest:
    """Return the labels of its Pods, or none if it has no Pods."""
    return _pod_labels(workload) if workload and dig(workload, "spec", "replicas") != 0 else {}


@rule("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps")
def warn_of_pods_that_stay(workload: Manifest, restore: RestoreContext) -> None:
    """Warn if an update changes a template, but its controller will replace no Pod."""
    if not (is_updated(restore) and (why := why_pods_stay(workload))):
        return
    if dig(workload, "spec", "template") != dig(restore.existing, "spec", "template"):
        restore.warn(f"its Pods go on running as they are, because {why}")
