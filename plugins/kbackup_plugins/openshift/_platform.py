"""Telling OpenShift's own objects from those of its users."""

import re

from kbackup.rules import Manifest, RestoreContext, drop, each, rule
from kbackup_plugins.openshift._fields import annotations, labels, managers
from kbackup_plugins.openshift._ranges import SCC

# As of OpenShift 4.21. A later release's are known by the marks of its payload.
_SUFFIXES = """
    apiserver apiserver-operator authentication authentication-operator catalogd
    cloud-controller-manager cloud-controller-manager-operator cloud-credential-operator
    cloud-network-config-controller cloud-platform-infra cluster-csi-drivers
    cluster-machine-approver cluster-node-tuning-operator cluster-olm-operator
    cluster-samples-operator cluster-storage-operator cluster-version config config-managed
    config-operator console console-operator console-user-settings controller-manager
    controller-manager-operator dns dns-operator etcd etcd-operator host-network image-registry
    infra ingress ingress-canary ingress-operator insights kni-infra kube-apiserver
    kube-apiserver-operator kube-controller-manager kube-controller-manager-operator kube-scheduler
    kube-scheduler-operator kube-storage-version-migrator kube-storage-version-migrator-operator
    machine-api machine-config-operator marketplace monitoring multus network-console
    network-diagnostics network-node-identity network-operator node nutanix-infra oauth-apiserver
    openstack-infra operator-controller operator-lifecycle-manager operators ovirt-infra
    ovn-kubernetes route-controller-manager sdn service-ca service-ca-operator
    user-workload-monitoring vsphere-infra
"""
_NAMESPACES = {"openshift", *(f"openshift-{suffix}" for suffix in _SUFFIXES.split())}
# The namespaces that the platform makes for its users, with the names of what it keeps there.
_FOR_USERS = {
    "openshift": re.compile("shared-resource-viewers?"),
    "openshift-operators": re.compile("global-operators"),
    "openshift-config": re.compile(
        "pull-secret|admin-(acks|kubeconfig-client-ca)|cloud-provider-config"
        "|webhook-authentication-integrated-oauth|(etcd|initial)-.*|openshift-install.*"
    ),
}
_MONITORING_SETTINGS = ("cluster-monitoring-config", "user-workload-monitoring-config")
_USERS_TOOLS = re.compile(
    "oc|kubectl.*|Mozilla|helm|helm-controller|kustomize-controller|argocd-.*|OpenAPI-Generator"
    "|Terraform|kbackup.*"
)
_OPERATORS = """
    Authentication CSISnapshotController CloudCredential ClusterCSIDriver ClusterVersionOperator
    Config Console DNS Etcd EtcdBackup ImageContentSourcePolicy IngressController InsightsOperator
    KubeAPIServer KubeControllerManager KubeScheduler KubeStorageVersionMigrator
    MachineConfiguration Network OLM OpenShiftAPIServer OpenShiftControllerManager ServiceCA Storage
"""
# Operators that users install have kinds in this group too.
_OPERATOR_KINDS = tuple(f"{kind}.operator.openshift.io" for kind in _OPERATORS.split())
_CONSTRAINTS = """
    anyuid hostaccess hostmount-anyuid hostmount-anyuid-v2 hostnetwork hostnetwork-v2
    insights-runtime-extractor-scc machine-api-termination-handler nested-container node-exporter
    nonroot nonroot-v2 privileged restricted restricted-v2 restricted-v3
"""
_DEFAULT_CONSTRAINTS = frozenset(_CONSTRAINTS.split())
_OAUTH_CLIENTS = re.compile("console|openshift-(browser|challenging|cli)-client")
_AUTOUPDATE = "rbac.authorization.kubernetes.io/autoupdate"
_ITS_OWN = "it is a part of OpenShift"


@rule(
    "APIRequestCount.apiserver.openshift.io", "ClusterOperator.config.openshift.io", stage="select"
)
def skip_reports(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it records the state of the old cluster")


@rule(
    *_OPERATOR_KINDS,
    "*.config.openshift.io",
    "*.machine.openshift.io",
    "*.machineconfiguration.openshift.io",
    "*.imageregistry.operator.openshift.io",
    "*.samples.operator.openshift.io",
    "*.ingress.operator.openshift.io",
    "*.controlplane.operator.openshift.io",
    "*.cloud.network.openshift.io",
    "ClusterAutoscaler.autoscaling.openshift.io",
    "ClusterNetwork.network.openshift.io",
    "HostSubnet.network.openshift.io",
    "NetNamespace.network.openshift.io",
    stage="select",
)
def mark_settings(_: Manifest, restore: RestoreContext) -> None:
    """Mark the cluster's settings, whoever made them. They name its domain, network or machines."""
    if restore.source.kind != "ImagePolicy":  # It is a project's own.
        restore.mark_infrastructure("it configures the OpenShift cluster itself")


@rule("*", stage="select")
def mark_platform(manifest: Manifest, restore: RestoreContext) -> None:
    source = restore.source
    if source.namespace:
        is_platforms = _is_platform_namespace(source.namespace, restore)
        is_platforms = is_platforms and not _is_users_own(manifest, restore)
    elif source.qualified_kind == "Namespace":
        is_platforms = _is_platform_namespace(source.name, restore)
    else:
        is_platforms = source.qualified_kind != SCC and _is_installed(manifest, restore)
    if is_platforms:
        restore.mark_infrastructure(_ITS_OWN)
    elif _is_owned_by_release(manifest):
        # A user's copy keeps this owner, and would stay behind with it.
        restore.leave_unowned()


@rule(SCC, stage="select")
def mark_default_constraints(constraints: Manifest, restore: RestoreContext) -> None:
    """Mark them by name, since a user's copy of one has all its annotations, and its owner."""
    name = restore.source.name
    if name not in _DEFAULT_CONSTRAINTS:
        return
    # The live version is judged too, and must not keep the grants out either.
    live = constraints if restore.side == "stored" else restore.existing
    if not _lacks_grants(restore.saved(SCC, name), live, restore):
        restore.mark_infrastructure(_ITS_OWN)


@rule(SCC)
def carry_grants_over(constraints: Manifest, restore: RestoreContext) -> None:
    """Add the users and groups that another cluster's default constraints lack, and no more.

    Their other settings are that cluster's own, so they are left out of the comparison.
    """
    is_default = restore.source.name in _DEFAULT_CONSTRAINTS
    takes_all = restore.options.with_infrastructure and restore.updates_existing
    if not (is_default and restore.is_another_cluster and restore.counterpart) or takes_all:
        return
    is_saved = restore.side == "saved"
    saved = constraints if is_saved else restore.counterpart
    is_blank = not is_saved and _lacks_grants(saved, constraints, restore)
    grants = {} if is_blank else _grants_of(saved, restore)
    for field in constraints.keys() - {"apiVersion", "kind", "metadata"}:
        del constraints[field]
    for field in ("labels", "annotations"):
        drop(constraints, "metadata", field)
    constraints.update(grants)
    restore.fill_in()


def _grants_of(constraints: Manifest, restore: RestoreContext) -> dict[str, list[str]]:
    """Return its users and groups, without the platform's own accounts."""
    grants = {
        field: [
            name for name in constraints.get(field) or () if not _is_platform_account(name, restore)
        ]
        for field in ("users", "groups")
    }
    return {field: names for field, names in grants.items() if names}


def _lacks_grants(saved: Manifest | None, live: Manifest | None, restore: RestoreContext) -> bool:
    if not (restore.is_another_cluster and saved and live):
        return False
    grants = _grants_of(saved, restore).items()
    return any(set(names).difference(live.get(field) or ()) for field, names in grants)


def _is_platform_account(name: str, restore: RestoreContext) -> bool:
    match name.split(":"):
        case ["system", "serviceaccount" | "serviceaccounts", home, *_]:
            return home not in _FOR_USERS and _is_platform_namespace(home, restore)
    return False


def _is_platform_namespace(name: str, restore: RestoreContext) -> bool:
    if not name.startswith("openshift"):
        return False
    return name in _NAMESPACES or _is_of_payload(restore.saved("Namespace", name))


def _is_of_payload(manifest: Manifest | None) -> bool:
    """Return whether the cluster version operator applied it, and it is not a user's copy."""
    if manifest is None:
        return False
    is_marked = _is_owned_by_release(manifest) or any(
        name.startswith("include.release.openshift.io/") for name in annotations(manifest)
    )
    return is_marked and not _is_from_users_tools(manifest)


def _is_owned_by_release(manifest: Manifest) -> bool:
    owners = manifest["metadata"].get("ownerReferences") or ()
    return any(_kind_of(owner) == "ClusterVersion.config.openshift.io" for owner in owners)


def _is_from_users_tools(manifest: Manifest) -> bool:
    names = managers(manifest)
    return bool(names) and all(map(_USERS_TOOLS.fullmatch, names))


def _is_users_own(manifest: Manifest, restore: RestoreContext) -> bool:
    """Return whether a user has put this object into one of the platform's namespaces."""
    source = restore.source
    if source.namespace == "openshift-machine-api":  # Its hosts and credentials are the cluster's.
        return False
    if (platforms := _FOR_USERS.get(source.namespace)) is None:
        return source.name in _MONITORING_SETTINGS or _is_from_users_tools(manifest)
    is_sample = labels(manifest).get("samples.operator.openshift.io/managed") == "true"
    return not (is_sample or platforms.fullmatch(source.name) or _is_of_payload(manifest))


def _is_installed(manifest: Manifest, restore: RestoreContext) -> bool:
    """Return whether the payload, or one of its operators, made a cluster-scoped object."""
    source = restore.source
    if source.qualified_kind == "OAuthClient.oauth.openshift.io":
        return bool(_OAUTH_CLIENTS.fullmatch(source.name))
    if annotations(manifest).get(_AUTOUPDATE) == "false":  # An administrator has taken it over.
        return False
    owners = map(_kind_of, each(manifest, "metadata", "ownerReferences"))
    is_installed = (
        _is_of_payload(manifest)
        or any(owner in _OPERATOR_KINDS for owner in owners)
        or labels(manifest).get("app.kubernetes.io/part-of") == "openshift-monitoring"
        or (_AUTOUPDATE in annotations(manifest) and "openshift-apiserver" in managers(manifest))
        # `oc adm policy` puts a user's grants into system:openshift:scc:NAME.
        or (source.name.startswith("system:openshift:") and ":scc:" not in source.name)
    )
    return is_installed and not _is_from_users_tools(manifest)


def _kind_of(owner: Manifest) -> str:
    return f"{owner.get('kind')}.{owner.get('apiVersion', '').partition('/')[0]}"
