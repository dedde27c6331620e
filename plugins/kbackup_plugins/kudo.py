"""KUDO: Instances come back with their plan status, before KUDO can act on them."""

from kbackup.rules import Manifest, Phase, RestoreContext, dig, drop, each, rule

_INSTANCE = "Instance.kudo.dev"
_OPERATOR_VERSION = "OperatorVersion.kudo.dev"
_RUNNING = ("IN_PROGRESS", "PENDING", "ERROR")


@rule(_INSTANCE, _OPERATOR_VERSION, stage="rewrite")
def map_references(manifest: Manifest, restore: RestoreContext) -> None:
    for reference in (
        *each(manifest, "spec", "operatorVersion"),
        *each(manifest, "spec", "operator"),
    ):
        if reference.get("namespace"):
            reference["namespace"] = restore.namespace(reference["namespace"])


@rule(_OPERATOR_VERSION)
def follow_operator(version: Manifest, restore: RestoreContext) -> None:
    for operator in each(version, "spec", "operator"):
        restore.needs("Operator.kudo.dev", operator.get("name", ""), operator.get("namespace"))
        restore.note("it follows its Operator")


@rule(_INSTANCE)
def bring_back_as_deployed(instance: Manifest, restore: RestoreContext) -> None:
    """Without its status, KUDO would run the deploy plan again."""
    for version in each(instance, "spec", "operatorVersion"):
        restore.needs(_OPERATOR_VERSION, version.get("name", ""), version.get("namespace"))
    # A plan fails for good if the version of a child operator is missing.
    for version in restore.all_saved(_OPERATOR_VERSION):
        restore.needs(_OPERATOR_VERSION, version["metadata"]["name"])
    restore.never_replace("deleting an Instance runs its cleanup plan")
    if restore.comparing:
        drop(instance, "spec", "planExecution")  # Changing it would start or cancel a plan.
        return
    restore.keep_status()
    restore.note("it follows its OperatorVersion, and keeps its plan status")
    for name, plan in (dig(instance, "status", "planStatus") or {}).items():
        if plan.get("status") in _RUNNING:
            restore.warn(
                f"its plan {name} was caught mid-run ({plan['status']}), and KUDO resumes it"
            )
    webhooks = "MutatingWebhookConfiguration.admissionregistration.k8s.io"
    if not restore.may_read(webhooks):
        restore.warn("if KUDO's webhook is active in the cluster, it starts the deploy plan again")
    configurations = restore.all_live(webhooks)
    if any(
        "kudo.dev" in (hook.get("apiGroups") or ())
        for hook in each(configurations, "webhooks", "rules")
    ):
        restore.warn(
            "KUDO's webhook is already active in the cluster, and starts the deploy plan again"
        )


@rule("StatefulSet.apps")
def start_the_manager_last(workload: Manifest, restore: RestoreContext) -> None:
    if dig(workload, "metadata", "labels", "app") == "kudo-manager":
        restore.phase = Phase.ADMISSION
        restore.note("the manager starts after its Instances are back")
