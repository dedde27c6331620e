"""Operator Lifecycle Manager: restore its three inputs, and let it install the rest again."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_CATALOG_SOURCE = "CatalogSource.operators.coreos.com"
_CSV = "ClusterServiceVersion.operators.coreos.com"
_GROUP = "OperatorGroup.operators.coreos.com"
_SUBSCRIPTION = "Subscription.operators.coreos.com"


@rule(_CSV, stage="select")
def leave_versions_to_olm(version: Manifest, restore: RestoreContext) -> None:
    """Only its status ties a Subscription to a CSV, and OLM refuses a CSV that none refers to."""
    if dig(version, "metadata", "labels", "olm.copiedFrom"):
        restore.skip("OLM copies it from the operator's own namespace")
    installed = {dig(each, "status", "installedCSV") for each in restore.all_saved(_SUBSCRIPTION)}
    if restore.source.name in installed:
        restore.skip("OLM installs it again from its Subscription")
    restore.skip("it is OLM's, and no Subscription in the backup installs it; do that by hand")


@rule(
    "InstallPlan.operators.coreos.com",
    "OperatorCondition.operators.coreos.com",
    "Operator.operators.coreos.com",
    stage="select",
)
def leave_records_to_olm(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("OLM makes it")


@rule("*", stage="select")
def leave_installed_objects_to_olm(manifest: Manifest, restore: RestoreContext) -> None:
    """CRDs stay in, so that custom resources need not wait for the operator."""
    metadata = manifest["metadata"]
    # On cluster-scoped objects a label stands in for the reference.
    owned = dig(metadata, "labels", "olm.owner.kind") or any(
        owner.get("apiVersion", "").startswith("operators.coreos.com/")
        for owner in metadata.get("ownerReferences") or ()
    )
    if owned and restore.source.qualified_kind != "CustomResourceDefinition.apiextensions.k8s.io":
        restore.skip("OLM makes it when it installs the operator")


@rule(_GROUP, stage="select")
def keep_to_one_group(_: Manifest, restore: RestoreContext) -> None:
    """With two in a namespace, OLM fails every operator there."""
    if restore.existing or restore.comparing:
        return
    for other in restore.all_live(_GROUP):
        restore.skip(f"the namespace has the OperatorGroup {other['metadata']['name']} already")
    first = min(group["metadata"]["name"] for group in restore.all_saved(_GROUP))
    if first != restore.source.name:
        restore.skip(f"the OperatorGroup {first} is restored into this namespace")


@rule(_GROUP, _SUBSCRIPTION, stage="rewrite")
def map_namespaces(manifest: Manifest, restore: RestoreContext) -> None:
    spec = manifest.get("spec") or {}
    before = dict(spec)
    if "targetNamespaces" in spec:
        spec["targetNamespaces"] = [restore.namespace(name) for name in spec["targetNamespaces"]]
    if "sourceNamespace" in spec:
        spec["sourceNamespace"] = restore.namespace(spec["sourceNamespace"])
    if spec != before:
        restore.note("the namespaces in its spec are mapped")


@rule(_GROUP, "Namespace")
def drop_olms_bookkeeping(manifest: Manifest, restore: RestoreContext) -> None:
    drop(manifest, "metadata", "annotations", "olm.providedAPIs")
    labels = manifest["metadata"].get("labels") or {}
    for name in [name for name in labels if name.startswith("olm.operatorgroup.uid/")]:
        del labels[name]
        restore.note("OLM labels it anew")


@rule(_CATALOG_SOURCE)
def follow_catalog_data(source: Manifest, restore: RestoreContext) -> None:
    restore.needs("ConfigMap", dig(source, "spec", "configMap") or "")
    for secret in dig(source, "spec", "secrets") or ():
        restore.needs("Secret", secret)


@rule(_SUBSCRIPTION)
def install_the_same_version(subscription: Manifest, restore: RestoreContext) -> None:
    spec = subscription.get("spec") or {}
    drop(subscription, "metadata", "annotations", "olm.generated-by")  # It names an InstallPlan.
    restore.needs(_CATALOG_SOURCE, spec.get("source", ""), spec.get("sourceNamespace"))
    for group in restore.all_saved(_GROUP):
        restore.needs(_GROUP, group["metadata"]["name"])
    if restore.comparing:
        drop(spec, "startingCSV")
        return
    if installed := dig(subscription, "status", "installedCSV"):
        spec["startingCSV"] = installed
        restore.note(f"it starts from {installed}, which was installed")
        for owned in each(
            restore.saved(_CSV, installed), "spec", "customresourcedefinitions", "owned"
        ):
            restore.provides(owned["name"])
    if spec.get("installPlanApproval") == "Manual":
        restore.warn("its InstallPlan will wait for your approval")
    elif installed:
        restore.warn("approval is automatic, so OLM goes on to the newest version of the channel")
