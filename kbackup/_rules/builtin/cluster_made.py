"""What the target makes by itself, or what only described the old cluster."""

from kbackup._kube.addons import is_bootstrap_token
from kbackup._kube.controllers import keeps_data
from kbackup._kube.finalizers import is_of_cloud_resource
from kbackup._kube.identity import (
    API_SERVICE,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    ROLE,
    ROLE_BINDING,
    Key,
    kind_name,
    split_api_version,
)
from kbackup._kube.manifests import kind_of
from kbackup._kube.pods import is_finished
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, each, rule

_MADE = "the cluster makes it"

_BY_NAME = {
    ("ServiceCIDR", "", "kubernetes"),
    ("Service", "default", "kubernetes"),
    ("Endpoints", "default", "kubernetes"),
    ("EndpointSlice", "default", "kubernetes"),
    ("ConfigMap", "kube-system", "extension-apiserver-authentication"),
    ("ConfigMap", "kube-system", "kube-apiserver-legacy-service-account-token-tracking"),
}


@rule(
    "Node",
    "CSINode.storage.k8s.io",
    "VolumeAttachment.storage.k8s.io",
    "CSIStorageCapacity.storage.k8s.io",
    "ResourceSlice.resource.k8s.io",
    "CertificateSigningRequest.certificates.k8s.io",
    "PodCertificateRequest.certificates.k8s.io",
    "StorageVersion.internal.apiserver.k8s.io",
    "LeaseCandidate.coordination.k8s.io",
    "Event",
    "Event.events.k8s.io",
    "IPAddress.networking.k8s.io",  # A restored one would block its own Service's address.
    stage="select",
)
def skip_records_of_the_old_cluster(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it records the state of the old cluster")


@rule("Lease.coordination.k8s.io", "ConfigMap", "Endpoints", stage="select")
def skip_leader_locks(lock: Manifest, restore: RestoreContext) -> None:
    legacy = dig(lock, "metadata", "annotations", "control-plane.alpha.kubernetes.io/leader")
    has_contents = any(map(lock.get, ("data", "binaryData", "subsets")))
    if dig(lock, "spec", "holderIdentity") or (legacy and not has_contents):
        restore.skip("it is a lock held by a running process")


@rule(
    "ServiceCIDR.networking.k8s.io",
    "Service",
    "Endpoints",
    "EndpointSlice.discovery.k8s.io",
    "ConfigMap",
    stage="select",
)
def skip_by_name(_: Manifest, restore: RestoreContext) -> None:
    source = restore.source
    if (source.kind, source.namespace, source.name) in _BY_NAME or (source.kind, source.name) == (
        "ConfigMap",
        "kube-root-ca.crt",
    ):
        restore.skip(_MADE)


@rule("PriorityClass.scheduling.k8s.io", stage="select")
def skip_system_priorities(_: Manifest, restore: RestoreContext) -> None:
    if restore.source.name.startswith("system-"):
        restore.skip(_MADE)


@rule(ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, stage="select")
def skip_default_rbac(rbac: Manifest, restore: RestoreContext) -> None:
    """Skip the default roles and bindings, unless an administrator turned autoupdate off."""
    autoupdate = dig(rbac, "metadata", "annotations", "rbac.authorization.kubernetes.io/autoupdate")
    if is_default_rbac(restore.source, rbac) and autoupdate != "false" and not restore.is_copy:
        restore.skip(_MADE)


@rule("*.flowcontrol.apiserver.k8s.io", stage="select")
def skip_default_flow_control(flow: Manifest, restore: RestoreContext) -> None:
    """Skip the flow control objects that the API server updates automatically.

    The server deletes any other object with this annotation, so a user's own never has it.
    """
    if dig(flow, "metadata", "annotations", "apf.kubernetes.io/autoupdate-spec") == "true":
        restore.skip(_MADE)


@rule(API_SERVICE, stage="select")
def skip_local_api_services(service: Manifest, restore: RestoreContext) -> None:
    """Skip the APIServices that the API server manages.

    It deletes any other that is labelled `true`, but not one labelled `onstart`.
    """
    label = dig(service, "metadata", "labels", "kube-aggregator.kubernetes.io/automanaged")
    if label == "true" or (label == "onstart" and not dig(service, "spec", "service")):
        restore.skip(_MADE)


@rule("Endpoints", stage="select")
def skip_selected_endpoints(endpoints: Manifest, restore: RestoreContext) -> None:
    """Skip Endpoints made from a Service's selector. Without a selector, they are user data."""
    manager = dig(endpoints, "metadata", "labels", "endpoints.kubernetes.io/managed-by")
    labelled = manager == "endpoint-controller"
    name = restore.source.name
    service = restore.saved("Service", name)
    if service is None and not labelled:
        service = restore.live("Service", name)
    if dig(service, "spec", "selector") or (service is None and labelled):
        restore.skip("the cluster makes it from the Service's selector")


@rule("EndpointSlice.discovery.k8s.io", stage="select")
def skip_managed_slices(slice: Manifest, restore: RestoreContext) -> None:
    """Skip the EndpointSlices that a controller makes.

    The controller leaves alone a slice with its label whose Service has no selector.
    """
    labels = slice["metadata"].get("labels") or {}
    manager = labels.get("endpointslice.kubernetes.io/managed-by")
    if manager == "endpointslicemirroring-controller.k8s.io":
        restore.skip(_MADE)
    if manager == "endpointslice-controller.k8s.io":
        name = labels.get("kubernetes.io/service-name", "")
        if controller_of(slice) or dig(restore.saved("Service", name), "spec", "selector"):
            restore.skip(_MADE)


@rule("Pod", stage="select")
def skip_pods_that_come_back_or_are_over(pod: Manifest, restore: RestoreContext) -> None:
    if reason := _why_not_restored(pod):
        restore.skip(reason)


def _why_not_restored(pod: Manifest) -> str:
    if dig(pod, "metadata", "annotations", "kubernetes.io/config.mirror"):
        return "it mirrors a static Pod of a node"
    if is_finished(pod):
        return "it has finished, and would run again"
    if controller := controller_of(pod):
        group, _ = split_api_version(controller.get("apiVersion", ""))
        return f"its {kind_name(group, controller['kind'])} makes new Pods"
    return ""


def fleeting_owner(manifest: Manifest, restore: RestoreContext) -> str:
    """Return "Node" or "Pod" if each of an object's owners is one that no restore brings back."""
    owners = manifest["metadata"]["ownerReferences"]
    if not all(kind_of(owner) in ("Node", "Pod") for owner in owners):
        return ""
    for name in (owner.get("name", "") for owner in owners if owner["kind"] == "Pod"):
        pod = restore.saved("Pod", name) or restore.live("Pod", name)
        if pod and not _why_not_restored(pod):
            return ""
    return str(owners[0]["kind"])


@rule("Service", "Ingress.networking.k8s.io", "PersistentVolume")
def drop_cloud_finalizers(manifest: Manifest, _: RestoreContext) -> None:
    """Without that cloud's controller, the object could never be deleted."""
    if finalizers := manifest["metadata"].get("finalizers"):
        manifest["metadata"]["finalizers"] = [f for f in finalizers if not is_of_cloud_resource(f)]


@rule("Secret")
def warn_of_bootstrap_tokens(secret: Manifest, restore: RestoreContext) -> None:
    if is_bootstrap_token(secret) and restore.is_another_cluster and not restore.comparing:
        restore.warn("whoever has this token of the old cluster can join a node to the target")


@rule("PersistentVolumeClaim", "ResourceClaim.resource.k8s.io", stage="select")
def skip_claims_of_one_pod(claim: Manifest, restore: RestoreContext) -> None:
    if kind_of(controller_of(claim)) == "Pod":
        restore.skip("it lasts only as long as its Pod")


@rule("ReplicaSet.apps", "ControllerRevision.apps", "ReplicationController", stage="select")
def keep_history_for_restored_owners(history: Manifest, restore: RestoreContext) -> None:
    """Restore an old revision only together with its controller.

    A controller that has moved on would adopt the revision, and renumber its own.
    """
    if controller_of(history) and not keeps_data(history):
        restore.leave_to_controller()


@rule("Job.batch", stage="select")
def keep_past_runs_for_restored_cron_jobs(job: Manifest, restore: RestoreContext) -> None:
    if kind_of(controller_of(job)) == "CronJob.batch":
        restore.leave_to_controller()


@rule("ServiceAccount", stage="select")
def skip_blank_default_account(account: Manifest, restore: RestoreContext) -> None:
    if restore.source.name == "default" and _is_blank(account) and _is_blank(restore.existing):
        restore.skip(_MADE)


def _is_blank(account: Manifest | None) -> bool:
    if account is None:
        return True
    has_settings = account.get("imagePullSecrets") or "automountServiceAccountToken" in account
    return not (has_settings or any(map(account["metadata"].get, ("labels", "annotations"))))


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
    """Return whether the API server makes this role or binding.

    The label and the name's prefix are not enough, since add-ons and users copy them.
    """
    if dig(manifest, "metadata", "labels", "kubernetes.io/bootstrapping") != "rbac-defaults":
        return False
    if key.namespace not in ("", "kube-system", "kube-public"):
        return False
    if key.name in (_NAMESPACED if key.namespace else _CLUSTER_SCOPED):
        return True
    # The defaults of other Kubernetes versions are recognised only by their field manager.
    managers = (entry.get("manager") for entry in each(manifest, "metadata", "managedFields"))
    return key.name.startswith("system:") and "kube-apiserver" in managers
