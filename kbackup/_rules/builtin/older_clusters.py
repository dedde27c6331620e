"""Labels and annotations that newer clusters set, and older ones do not."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_FLOW_PRODUCER = "api-priority-and-fairness-config-producer-v1"


@rule("*.flowcontrol.apiserver.k8s.io", stage="select")
def skip_unannotated_default_flow_control(flow: Manifest, restore: RestoreContext) -> None:
    """Skip the default flow control objects of Kubernetes 1.21, which have no annotation.

    They are recognised by the only manager of their spec.
    """
    entries = each(flow, "metadata", "managedFields")
    writers = {e.get("manager") for e in entries if "f:spec" in (e.get("fieldsV1") or ())}
    if writers == {_FLOW_PRODUCER} and not flow["metadata"].get("annotations"):
        restore.skip("the cluster makes it")


@rule("Job.batch")
def ignore_prefixed_name_label(job: Manifest, restore: RestoreContext) -> None:
    """Ignore a Job template's `batch.kubernetes.io/job-name` label, if the other side lacks it.

    A newer server adds that label beside `job-name`.
    """
    path = "spec", "template", "metadata", "labels", "batch.kubernetes.io/job-name"
    if restore.counterpart and not dig(restore.counterpart, *path):
        drop(job, *path)
