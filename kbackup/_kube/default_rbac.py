"""The roles and bindings that the API server makes by itself."""

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, each

# The names as of Kubernetes 1.34, with every feature on.
_SYSTEM = """
    aggregate-to-admin aggregate-to-edit aggregate-to-view auth-delegator aws-cloud-provider
    basic-user certificates.k8s.io:certificatesigningrequests:nodeclient
    certificates.k8s.io:certificatesigningrequests:selfnodeclient
    certificates.k8s.io:kube-apiserver-client-approver
    certificates.k8s.io:kube-apiserver-client-kubelet-approver
    certificates.k8s.io:kubelet-serving-approver certificates.k8s.io:legacy-unknown-approver
    cluster-trust-bundle-discovery discovery heapster kube-aggregator
    kube-controller-manager kube-dns kube-scheduler kubelet-api-admin monitoring node
    node-bootstrapper node-problem-detector node-proxier persistent-volume-provisioner
    public-info-viewer service-account-issuer-discovery volume-scheduler
"""
_CONTROLLERS = """
    attachdetach-controller certificate-controller clusterrole-aggregation-controller
    cronjob-controller daemon-set-controller deployment-controller
    device-taint-eviction-controller disruption-controller endpoint-controller
    endpointslice-controller endpointslicemirroring-controller ephemeral-volume-controller
    expand-controller generic-garbage-collector horizontal-pod-autoscaler job-controller
    kube-apiserver-serving-clustertrustbundle-publisher legacy-service-account-token-cleaner
    namespace-controller node-controller persistent-volume-binder pod-garbage-collector
    podcertificaterequestcleaner pv-protection-controller pvc-protection-controller
    replicaset-controller replication-controller resource-claim-controller
    resourcequota-controller root-ca-cert-publisher route-controller
    selinux-warning-controller service-account-controller service-cidrs-controller
    service-controller statefulset-controller storage-version-garbage-collector
    storage-version-migrator-controller ttl-after-finished-controller ttl-controller
    validatingadmissionpolicy-status-controller volumeattributesclass-protection-controller
"""
_IN_SYSTEM_NAMESPACES = """
    extension-apiserver-authentication-reader system::extension-apiserver-authentication-reader
    system::leader-locking-kube-controller-manager system::leader-locking-kube-scheduler
    system:controller:bootstrap-signer system:controller:cloud-provider
    system:controller:token-cleaner
"""
_CLUSTER_SCOPED = frozenset(
    ["admin", "cluster-admin", "edit", "view"]
    + [f"system:{name}" for name in _SYSTEM.split()]
    + [f"system:controller:{name}" for name in _CONTROLLERS.split()]
)
_NAMESPACED = frozenset(_IN_SYSTEM_NAMESPACES.split())


def is_default_rbac(key: Key, manifest: Manifest) -> bool:
    """Whether the API server makes it. Add-ons and users copy the label, and the name's prefix."""
    if dig(manifest, "metadata", "labels", "kubernetes.io/bootstrapping") != "rbac-defaults":
        return False
    if key.namespace not in ("", "kube-system", "kube-public"):
        return False
    if key.name in (_NAMESPACED if key.namespace else _CLUSTER_SCOPED):
        return True
    # Those of other versions are known only by who wrote them.
    managers = (entry.get("manager") for entry in each(manifest, "metadata", "managedFields"))
    return key.name.startswith("system:") and "kube-apiserver" in managers
