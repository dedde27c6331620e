"""AWS Load Balancer Controller: a second cluster takes no targets or balancers from the first."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule
from kbackup_plugins._shared import OFFER_TAKE_OVER, as_saved, is_updated, keep_live, takes_over

_BINDINGS = ("TargetGroupBinding.elbv2.k8s.aws", "TargetGroupBinding.eks.amazonaws.com")
_STACK_LABELS = (
    "ingress.k8s.aws/stack",
    "service.k8s.aws/stack",
    "gateway.k8s.aws.alb/stack",
    "gateway.k8s.aws.nlb/stack",
    "ingress.eks.amazonaws.com/stack",
    "service.eks.amazonaws.com/stack",
)
_FINALIZERS = ("ingress.k8s.aws/resources", "group.ingress.k8s.aws/", "service.k8s.aws/resources")
_CONTROLLER = "aws-load-balancer-controller"


@rule(*_BINDINGS, stage="select")
def skip_generated_bindings(binding: Manifest, restore: RestoreContext) -> None:
    """Skip a binding that the controller made. Its target group is another cluster's, or gone."""
    if any(name.startswith(_STACK_LABELS) for name in binding["metadata"].get("labels") or ()):
        restore.skip("the controller makes it from its Ingress, Service or Gateway")


@rule("ConfigMap", stage="select")
def skip_tracked_targets(_: Manifest, restore: RestoreContext) -> None:
    """Skip the list of the targets that a cluster may deregister from a shared group."""
    if restore.source.name.startswith("aws-lbc-targets-"):
        restore.skip("it lists the old targets, which the controller would deregister")


@rule(*_BINDINGS)
def forget_checkpoint(binding: Manifest, restore: RestoreContext) -> None:
    """Drop the checkpoint. While it matches, the controller registers no targets."""
    for name in ("checkpoint", "checkpoint-timestamp"):
        drop(binding, "metadata", "annotations", f"elbv2.k8s.aws/{name}")
    restore.never_replace("deleting it would deregister its targets")


@rule(*_BINDINGS)
def hold_back_second_binding(binding: Manifest, restore: RestoreContext) -> None:
    """Fail a binding that would empty the first cluster's target group."""
    is_wanted = takes_over(binding)
    if not restore.is_another_cluster:
        return
    if restore.comparing:
        for field in ("targetGroupARN", "targetGroupName", "multiClusterTargetGroup"):
            keep_live(binding, restore, "spec", field)
    elif is_wanted or not _has_saved_group(binding, as_saved(restore)):
        return
    elif dig(binding, "spec", "multiClusterTargetGroup"):
        restore.warn("its target group is shared, so this cluster gets a part of its traffic")
    else:
        restore.fail(
            "it would deregister the other cluster's targets. Give it its own "
            "spec.targetGroupARN, or set spec.multiClusterTargetGroup in both clusters. "
            + OFFER_TAKE_OVER
        )


def _has_saved_group(binding: Manifest, saved: Manifest) -> bool:
    field = "targetGroupARN" if dig(binding, "spec", "targetGroupARN") else "targetGroupName"
    return bool(dig(binding, "spec", field) == dig(saved, "spec", field))


@rule("Deployment.apps")
def hold_back_second_controller(deployment: Manifest, restore: RestoreContext) -> None:
    """Fail a controller with the first cluster's name, which is how it finds its balancers."""
    name = _cluster_name(deployment)
    if not name or takes_over(deployment) or not restore.is_another_cluster:
        return
    if restore.comparing and (not is_updated(restore) or name == _cluster_name(restore.existing)):
        return
    if name == _cluster_name(as_saved(restore)):
        restore.fail(
            f"with --cluster-name={name} it would take over the other cluster's balancers. "
            f"Give it this cluster's name with a --transform. {OFFER_TAKE_OVER}"
        )


@rule("Ingress.networking.k8s.io", "Service")
def warn_of_shared_stack(manifest: Manifest, restore: RestoreContext) -> None:
    """Warn if the target's own controller goes by the first cluster's name.

    That is usual where a lost cluster was built again, and its balancers are then wanted.
    """
    finalizers = manifest["metadata"].get("finalizers") or ()
    if restore.comparing or restore.is_copy or not restore.is_another_cluster:
        return
    if not any(name.startswith(_FINALIZERS) for name in finalizers):
        return
    place = "Deployment.apps", _CONTROLLER, "kube-system"
    name = _cluster_name(restore.saved(*place))
    if name and name == _cluster_name(restore.live(*place)):
        restore.warn(
            f"the controllers of both clusters have --cluster-name={name}, so in the same "
            "account and region it takes over the original's balancer"
        )


def _cluster_name(deployment: Manifest | None) -> str:
    """Return the `--cluster-name` of the controller, or "" for any other Deployment."""
    for container in each(deployment, "spec", "template", "spec", "containers"):
        if _CONTROLLER not in (container.get("image") or ""):
            continue
        arguments: list[str] = container.get("args") or []
        for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
            flag, _, value = argument.partition("=")
            if flag == "--cluster-name":
                return value or following
    return ""
