"""Operator Lifecycle Manager: restore its three inputs, and let it install the rest again."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_CATALOG_SOURCE = "CatalogSource.operators.coreos.com"
_CRD = "CustomResourceDefinition.apiextensions.k8s.io"
_CSV = "ClusterServiceVersion.operators.coreos.com"
_GROUP = "OperatorGroup.operators.coreos.com"
_SUBSCRIPTION = "Subscription.operators.coreos.com"
_OLM = {"catalog", "olm"}  # Its field managers.


@rule(_CSV, stage="select")
def leave_versions_to_olm(version: Manifest, restore: RestoreContext) -> None:
    """OLM refuses a Subscription beside a CSV of its package that the Subscription did not make."""
    name, labels = restore.source.name, version["metadata"].get("labels") or {}
    if "olm.copiedFrom" in labels:
        restore.skip("OLM copies it from the operator's own namespace")
    for subscription in (*restore.all_saved(_SUBSCRIPTION), *restore.all_live(_SUBSCRIPTION)):
        status = subscription.get("status") or {}
        package = f"{dig(subscription, 'spec', 'name')}.{restore.source.namespace}"
        if f"operators.coreos.com/{package}" in labels or name in (
            status.get("installedCSV"),
            status.get("currentCSV"),
        ):
            restore.skip("OLM installs it again from its Subscription")
    if not dig(version, "metadata", "annotations", "operatorframework.io/properties"):
        return  # It was applied by hand, and so were its roles.
    if restore.comparing:
        restore.skip("OLM installed it from a catalog")
    restore.fail("OLM installed it, but its Subscription is not in the backup; subscribe again")


@rule(
    "InstallPlan.operators.coreos.com",
    "OperatorCondition.operators.coreos.com",
    "Operator.operators.coreos.com",
    stage="select",
)
def leave_records_to_olm(record: Manifest, restore: RestoreContext) -> None:
    if dig(record, "spec", "overrides"):
        restore.skip("OLM makes it, but without its overrides; set those again")
    restore.skip("OLM makes it")


@rule("*", stage="select")
def leave_installed_objects_to_olm(manifest: Manifest, restore: RestoreContext) -> None:
    """CRDs stay in, so that custom resources need not wait for the operator."""
    # On cluster-scoped objects a label stands in for the reference.
    label = dig(manifest, "metadata", "labels", "olm.owner.kind")
    owners = _olms_owners(manifest)
    if not (label or owners) or restore.source.qualified_kind == _CRD:
        return
    if _may_be_adopted(manifest, owners, restore):
        return
    editors = {entry.get("manager", "") for entry in each(manifest, "metadata", "managedFields")}
    is_edited = editors & _OLM and editors - _OLM
    if is_edited and restore.source.qualified_kind in ("ConfigMap", "Secret"):
        # OLM would write over a restored one.
        names = ", ".join(sorted(editors - _OLM))
        restore.skip(f"OLM makes it when it installs the operator, WITHOUT the edits by {names}")
    restore.skip("OLM makes it when it installs the operator")


def _olms_owners(manifest: Manifest) -> list[Manifest]:
    references = manifest["metadata"].get("ownerReferences") or ()
    return [r for r in references if r.get("apiVersion", "").startswith("operators.coreos.com/")]


def _may_be_adopted(manifest: Manifest, owners: list[Manifest], restore: RestoreContext) -> bool:
    """Whether OLM becomes the owner of such an object even if someone else made it."""
    kind = restore.source.qualified_kind
    if kind == "ServiceAccount":  # It also keeps the annotations that a user gave its own.
        return any(owner["kind"] == "ClusterServiceVersion" for owner in owners)
    catalogs = [owner["name"] for owner in owners if owner["kind"] == "CatalogSource"]
    if kind != "ConfigMap" or not catalogs:
        return False
    if source := restore.saved(_CATALOG_SOURCE, catalogs[0]):
        return bool(dig(source, "spec", "configMap") == restore.source.name)
    return bool(dig(manifest, "metadata", "labels", "olm.managed") != "true")


@rule("ConfigMap", "ServiceAccount", stage="rewrite")
def let_olm_adopt_anew(manifest: Manifest, restore: RestoreContext) -> None:
    if owners := _olms_owners(manifest):
        references = manifest["metadata"]["ownerReferences"]
        references[:] = [item for item in references if item not in owners]
        restore.note("OLM adopts it again")
    live = restore.existing
    if restore.comparing and live and (live_owners := _olms_owners(live)):
        # Or --prune would take them for owners that were added since.
        manifest["metadata"].setdefault("ownerReferences", []).extend(live_owners)


@rule(_GROUP, stage="select")
def keep_to_one_group(_: Manifest, restore: RestoreContext) -> None:
    """With two in a namespace, OLM fails every operator there."""
    if restore.existing or restore.comparing:
        return
    if not restore.may_read(_GROUP):
        restore.fail("OperatorGroups cannot be listed with these rights, and a second one is fatal")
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
    if not dig(manifest, "spec", "staticProvidedAPIs"):  # Then the list is the user's.
        drop(manifest, "metadata", "annotations", "olm.providedAPIs")
    labels = manifest["metadata"].get("labels") or {}
    for name in [name for name in labels if name.startswith("olm.operatorgroup.uid/")]:
        del labels[name]
        restore.note("OLM labels it anew")


@rule(_CSV)
def follow_group(version: Manifest, restore: RestoreContext) -> None:
    for name in ("olm.operatorGroup", "olm.operatorNamespace", "olm.targetNamespaces"):
        drop(version, "metadata", "annotations", name)
    for group in restore.all_saved(_GROUP):
        restore.needs(_GROUP, group["metadata"]["name"])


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
