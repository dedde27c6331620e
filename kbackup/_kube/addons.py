"""Recognising the add-ons that run a cluster: by name, by a provider's mark, or by what they do.

This module judges one object. `_rules/infrastructure` adds what belongs to an add-on.
"""

import re

from kbackup._kube.identity import CRD, NAMESPACE, Key
from kbackup._kube.manifests import Manifest, controller_of, dig, each
from kbackup._kube.references import CONTAINER_LISTS

SYSTEM = "kube-system"
ADDON_MANAGER_LABEL = "addonmanager.kubernetes.io/mode"
ADDON_WORKLOADS = ("DaemonSet.apps", "Deployment.apps", "StatefulSet.apps")

NETWORK = "a part of its network"
PROVIDER = "its provider's own"
_PROXY, _DNS = "a part of its Service proxy", "a part of its DNS"
_STORAGE, _CLOUD = "a part of its storage drivers", "one of its cloud add-ons"
_SETUP, _TOKEN = "a part of its control plane", "one of its bootstrap tokens"

_NAMES = {
    NETWORK: """
        aws-node amazon-vpc-cni vpc-resource calico tigera canal cilium hubble anetd netd flannel
        kube-flannel weave-net kube-router antrea kube-ovn kindnet kube-multus multus azure-cni
        azure-cns azure-npm azure-ip-masq-agent ip-masq-agent konnectivity kube-vip metallb
    """,
    _PROXY: "kube-proxy",
    _DNS: """
        coredns kube-dns kubedns-config-images cluster-dns node-local-dns nodelocaldns
        dns-autoscaler
    """,
    _STORAGE: """
        ebs-csi ebs-external aws-ebs-csi-driver efs-csi aws-efs-csi-driver fsx-csi s3-csi pdcsi
        csi-azuredisk csi-azurefile csi-blob csi-cinder vsphere-csi hcloud-csi csi-do
        local-path-provisioner
    """,
    _CLOUD: """
        cloud-controller-manager aws-cloud-controller-manager cloud-node-manager cloud-config
        aws-load-balancer aws-node-termination-handler cluster-autoscaler karpenter
        eks-pod-identity-agent l7-default-backend metrics-server aggregated-metrics-reader
    """,
    PROVIDER: """
        aws-auth pod-identity-webhook eks-aws-auth-configmap-validation-webhook ingress-uid
        cluster-kubestore clustermetrics gke-common-webhook-lock
    """,
    _SETUP: """
        kubeadm-config kubeadm-certs kubelet-config k3s k3s-cloud-controller-manager etcd-certs
        kube-apiserver kube-controller-manager kube-scheduler
    """,
}
# What add-ons call their parts. A user's `coredns-log-report` is none of them.
_PARTS = """
    admin agent allocator apiserver approver attacher auth autoscaler binding ca cert certs client
    cluster clusterrole clusterrolebinding cni config configmap controller controllers core crd
    daemon default delegator dns driver ds election endpoint envoy etcd getter gke health helm
    horizontal ingress install kube leader leases linux local manager metrics mutating net node
    operator peer plugin provisioner proxy psp reader relay resizer role rolebinding sa secret
    secrets server service serving snapshotter speaker status system tls typha ui upstream
    validating validation webhook win windows
"""
_SUFFIXES = rf"(?:[-:.](?:{'|'.join(_PARTS.split())}|[a-z]*[0-9][a-z0-9]*))*"
_BY_NAME = {
    what: re.compile(rf"(?:system:)?(?:{'|'.join(names.split())}){_SUFFIXES}")
    for what, names in _NAMES.items()
}
_PREFIXES = {
    **dict.fromkeys(("eks:", "gke:", "system:gke-"), PROVIDER),
    **dict.fromkeys(("kubeadm:", "rke2-", "system:rke2-", "system:k3s-"), _SETUP),
    "svclb-": NETWORK,
}
# AKS and k3s leave this ConfigMap to the user.
USERS_OWN = ("coredns-custom",)
# Of cluster-scoped objects, only these groups' are named after their add-on.
_NAMED_GROUPS = (
    "rbac.authorization.k8s.io",
    "admissionregistration.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "policy",
)

_NAMESPACES = {
    NETWORK: """
        kube-flannel calico-system calico-apiserver tigera-operator cilium cilium-secrets
        metallb-system
    """,
    _STORAGE: "local-path-storage vmware-system-csi",
    _CLOUD: "karpenter amazon-guardduty",
    PROVIDER: "gke-system gke-gmp-system gmp-system aks-command app-routing-system",
    _SETUP: "kube-public kube-node-lease",
}
_GROUPS = {
    NETWORK: """
        crd.k8s.amazonaws.com networking.k8s.aws vpcresources.k8s.aws crd.projectcalico.org
        projectcalico.org operator.tigera.io cilium.io crd.antrea.io kubeovn.io acn.azure.com
        metallb.io
    """,
    _CLOUD: "elbv2.k8s.aws karpenter.sh karpenter.k8s.aws karpenter.azure.com",
    PROVIDER: "eks.amazonaws.com internal.autoscaling.gke.io nodemanagement.gke.io auto.gke.io",
    _SETUP: "k3s.cattle.io",
}
_BY_NAMESPACE, _BY_GROUP = (
    {name: what for what, names in table.items() for name in names.split()}
    for table in (_NAMESPACES, _GROUPS)
)
# In an add-on's API group, these kinds say what the applications may do.
_POLICY_KINDS = re.compile("Policy|NetworkSet|CIDRGroup|Tier")
_CLOUD_DRIVERS = re.compile(
    r".*\.csi\.(?:aws\.com|azure\.com|storage\.gke\.io|openstack\.org|digitalocean\.com)"
    r"|csi\.(?:vsphere\.vmware\.com|hetzner\.cloud|tigera\.io)"
)

_PROVIDER_LABELS = (
    "eks.amazonaws.com/component",
    "kubernetes.azure.com/managedby",
    "addon.kops.k8s.io/name",
    "doks.digitalocean.com/managed",
)
_PROVIDER_MANAGERS = ("eks", "eks-internal", "kube-addon-manager", "kubeadm")
# k3s marks the user's manifests as it marks its own, so only the name of the file tells.
_K3S_FILES = re.compile(
    "ccm|coredns|local-storage|rolebindings|runtimes|traefik|rke2-.*|auth-delegator|auth-reader"
    "|resource-reader|aggregated-metrics-reader|metrics-(?:apiservice|server-.*)"
)
# A service mesh's plugin runs after the cluster's own, and its applications need it.
_CHAINED_PLUGINS = re.compile("istio|linkerd|kuma|consul")
# These CSI drivers give Pods their credentials, and run on any cluster.
_CREDENTIAL_DRIVERS = re.compile("secrets-store|cert-manager|spiffe")


def namespace_is(name: str) -> str:
    """Return what a namespace is to the cluster, if everything in it is infrastructure."""
    return PROVIDER if name.startswith("gke-managed-") else _BY_NAMESPACE.get(name, "")


def is_system_namespace(name: str) -> bool:
    return name == SYSTEM or bool(namespace_is(name))


def known_as(key: Key, manifest: Manifest) -> str:
    """Return what a cluster-scoped object, or one in kube-system, is to the cluster, or ""."""
    kind = key.qualified_kind
    if kind == NAMESPACE:
        return _SETUP if key.name == SYSTEM else namespace_is(key.name)
    if kind == CRD and (what := _BY_GROUP.get(key.name.partition(".")[2])):
        return what
    if kind == "CSIDriver.storage.k8s.io" and _CLOUD_DRIVERS.fullmatch(key.name):
        return _STORAGE
    if is_bootstrap_token(manifest):
        return _TOKEN
    if key.name in USERS_OWN:
        return ""
    if key.group in _BY_GROUP and not _POLICY_KINDS.search(key.kind):
        return _BY_GROUP[key.group]
    is_named = (key.namespace and "Policy" not in key.kind) or key.group in _NAMED_GROUPS
    return (
        (named_as(key.name) if is_named else "")
        or (_by_work(manifest) if kind in ADDON_WORKLOADS else "")
        or _by_marks(key, manifest)
    )


def generated_by(key: Key, manifest: Manifest) -> str:
    """Return what an object in an application's namespace is, if an add-on has made it."""
    return _BY_GROUP[key.group] if key.group in _BY_GROUP and controller_of(manifest) else ""


def named_as(name: str) -> str:
    """Return what an add-on with this name is to the cluster, or ""."""
    prefixed = (what for prefix, what in _PREFIXES.items() if name.startswith(prefix))
    known = (what for what, pattern in _BY_NAME.items() if pattern.fullmatch(name))
    return next(prefixed, "") or next(known, "")


def is_bootstrap_token(manifest: Manifest) -> bool:
    return manifest.get("type") == "bootstrap.kubernetes.io/token"


def installs_network(daemon_set: Manifest) -> bool:
    """Return whether a DaemonSet gives the nodes their network plugin."""
    if _CHAINED_PLUGINS.search(daemon_set["metadata"]["name"]):
        return False
    volumes = each(daemon_set, "spec", "template", "spec", "volumes")
    configs = {v.get("name") for v in volumes if "cni/net.d" in (dig(v, "hostPath", "path") or "")}
    # A monitoring agent may read the plugin's configuration.
    mounts = (
        mount for each_one in _containers(daemon_set) for mount in each(each_one, "volumeMounts")
    )
    return any(mount.get("name") in configs and not mount.get("readOnly") for mount in mounts)


def _containers(workload: Manifest) -> list[Manifest]:
    pod = dig(workload, "spec", "template", "spec")
    return [container for field in CONTAINER_LISTS for container in each(pod, field)]


def _by_work(workload: Manifest) -> str:
    """Recognise a workload that has another name than its add-on, as under Helm."""
    labels = workload["metadata"].get("labels") or {}
    for label in ("app.kubernetes.io/name", "k8s-app", "app"):
        if what := named_as(labels.get(label, "")):
            return what
    if workload["kind"] == "DaemonSet" and installs_network(workload):
        return NETWORK
    images = " ".join(container.get("image", "") for container in _containers(workload))
    if re.search("csi-(?:node-driver-registrar|provisioner|attacher)", images):
        return "" if _CREDENTIAL_DRIVERS.search(workload["metadata"]["name"]) else _STORAGE
    if "rancher/mirrored-library-traefik" in images:  # k3s installs it.
        return PROVIDER
    return _CLOUD if "cloud-controller-manager" in images else ""


def _by_marks(key: Key, manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    managers = {entry.get("manager") for entry in each(metadata, "managedFields")}
    is_from_k3s = "k3s.cattle.io" in annotations.get("objectset.rio.cattle.io/owner-gvk", "")
    is_marked = (
        not labels.keys().isdisjoint(_PROVIDER_LABELS)
        or not managers.isdisjoint(_PROVIDER_MANAGERS)
        or "components.gke.io/component-name" in annotations
        or (key.group == "admissionregistration.k8s.io" and key.name.endswith(".gke.io"))
        or (
            is_from_k3s
            and _K3S_FILES.fullmatch(annotations.get("objectset.rio.cattle.io/owner-name", ""))
        )
    )
    return PROVIDER if is_marked else ""
