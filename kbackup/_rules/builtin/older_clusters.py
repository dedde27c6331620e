"""What older clusters wrote in another way than newer ones do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

from kbackup._kube.builtin_kinds import BUILTIN_KINDS
from kbackup._kube.conversion.autoscalers import (
    METRICS,
    STATUS_ANNOTATIONS,
    clear_unused_values,
    references,
)
from kbackup._kube.conversion.networking import HOSTNAME
from kbackup._kube.conversion.workloads import ROLLBACK
from kbackup._kube.identity import split_api_version
from kbackup._kube.moved_kinds import NEW_GROUPS, OLD_GROUP
from kbackup._kube.types.builtin import plural_of
from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_FLOW_PRODUCER = "api-priority-and-fairness-config-producer-v1"
_AUTOSCALER = "HorizontalPodAutoscaler.autoscaling"
_WEBHOOKS = "*WebhookConfiguration.admissionregistration.k8s.io"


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


@rule("Namespace")
def ignore_name_label(namespace: Manifest, restore: RestoreContext) -> None:
    """Ignore the label that servers give every Namespace since 1.21, if the other side lacks it."""
    path = "metadata", "labels", "kubernetes.io/metadata.name"
    if restore.counterpart and not dig(restore.counterpart, *path):
        drop(namespace, *path)


@rule("EndpointSlice.discovery.k8s.io")
def move_topology_to_node_name(slice: Manifest, restore: RestoreContext) -> None:
    """Drop `deprecatedTopology`, which v1 shows but does not take, and keep the node in it."""
    if any(each(restore.counterpart, "endpoints", "deprecatedTopology")):
        return
    for endpoint in each(slice, "endpoints"):
        topology = endpoint.pop("deprecatedTopology", None) or {}
        if node := topology.pop(HOSTNAME, None):
            endpoint.setdefault("nodeName", node)
        if topology and not restore.comparing:
            restore.warn(f"it loses the topology {', '.join(topology)}, which v1 has no field for")


@rule(_AUTOSCALER)
def clear_unused_target_values(autoscaler: Manifest, restore: RestoreContext) -> None:
    """Clear the target values that have no effect, unless the other side has the same metrics."""
    if not restore.counterpart or _metrics(restore.counterpart) != _metrics(autoscaler):
        clear_unused_values(autoscaler)


def _metrics(autoscaler: Manifest) -> tuple[object, object]:
    return dig(autoscaler, "spec", "metrics"), dig(autoscaler, "metadata", "annotations", METRICS)


@rule(_AUTOSCALER)
def drop_status_annotations(autoscaler: Manifest, _: RestoreContext) -> None:
    """Drop the annotations in which the older versions show an autoscaler's status."""
    for annotation in STATUS_ANNOTATIONS:
        drop(autoscaler, "metadata", "annotations", annotation)


@rule(_AUTOSCALER)
def scale_in_new_group(autoscaler: Manifest, restore: RestoreContext) -> None:
    """Name what an autoscaler scales or measures in its new group, since `extensions` has none.

    A live autoscaler that still names the old group differs, so that an update repairs it.
    """
    if restore.side == "live":
        return
    shared = list(references(restore.counterpart)) if restore.counterpart else []
    for reference in references(autoscaler):
        group, _ = split_api_version(reference.get("apiVersion") or "")
        kind = reference.get("kind", "")
        is_shared = any(
            (other.get("apiVersion"), other.get("kind")) == (reference.get("apiVersion"), kind)
            for other in shared
        )
        if group == OLD_GROUP and kind in NEW_GROUPS and not is_shared:
            reference["apiVersion"] = f"{NEW_GROUPS[kind]}/v1"
            restore.note(f"it names its {kind} in {reference['apiVersion']}")


@rule("Deployment.apps")
def drop_rollback_request(deployment: Manifest, restore: RestoreContext) -> None:
    """Drop a request for a rollback, unless the other side has the same one.

    The controller would consume it, and replace the saved template with an earlier one.
    """
    path = "metadata", "annotations", ROLLBACK
    if restore.side == "live" or dig(deployment, *path) == dig(restore.counterpart, *path):
        return
    if drop(deployment, *path) is not None and not restore.comparing:
        restore.warn("it keeps its saved template, and the rollback that it asked for is not made")


@rule(_WEBHOOKS)
def number_namesakes(configuration: Manifest, restore: RestoreContext) -> None:
    """Give a number to each webhook that repeats a name, which only v1beta1 allowed."""
    names = [webhook.get("name") for webhook in each(restore.counterpart, "webhooks")]
    if len(set(names)) < len(names) or not configuration["apiVersion"].endswith("/v1"):
        return
    seen: Counter[str] = Counter()
    for webhook in each(configuration, "webhooks"):
        name = webhook.get("name", "")
        seen[name] += 1
        if seen[name] > 1:
            webhook["name"] = f"{seen[name]}.{name}"
            restore.note(f"a webhook that repeats the name {name} is called {webhook['name']}")


@rule(_WEBHOOKS)
def warn_of_unreachable_rules(configuration: Manifest, restore: RestoreContext) -> None:
    """Warn of a webhook that asks for a kind only in API versions which the target has removed."""
    for webhook in () if restore.comparing else each(configuration, "webhooks"):
        is_reached: dict[str, bool] = defaultdict(bool)
        for matcher in each(webhook, "rules"):
            for api_version, kind in _matched_by(matcher):
                sample = {"apiVersion": api_version, "kind": kind, "metadata": {}}
                is_reached[kind] |= restore.converted(sample) is sample
        if missed := sorted(kind for kind, reached in is_reached.items() if not reached):
            restore.warn(
                f"its webhook {webhook.get('name')} is not called for {', '.join(missed)}, "
                "because its rules name only API versions that the cluster has removed"
            )


def _matched_by(matcher: Manifest) -> Iterator[tuple[str, str]]:
    """Yield each API version and built-in kind that a webhook's rule names."""
    groups, versions = matcher.get("apiGroups") or (), matcher.get("apiVersions") or ()
    for kind in BUILTIN_KINDS:
        if plural_of(kind) in (matcher.get("resources") or ()):
            for group, version in product(groups, versions):
                # Every version of the old group is gone, as its only one is.
                is_old = (group, version) == (OLD_GROUP, "*")
                yield f"{group}/{'v1beta1' if is_old else version}", kind
