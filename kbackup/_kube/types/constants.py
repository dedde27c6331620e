"""The types that kbackup reads or writes without asking discovery."""

from kbackup._kube.identity import ResourceType
from kbackup._kube.snapshots import GROUP

CLAIMS = ResourceType("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", True)
CONFIG_MAPS = ResourceType("", "v1", "configmaps", "ConfigMap", True)
ENDPOINTS = ResourceType("", "v1", "endpoints", "Endpoints", True)
EVENTS = ResourceType("", "v1", "events", "Event", True)
LIMIT_RANGES = ResourceType("", "v1", "limitranges", "LimitRange", True)
PODS = ResourceType("", "v1", "pods", "Pod", True)
QUOTAS = ResourceType("", "v1", "resourcequotas", "ResourceQuota", True)
SECRETS = ResourceType("", "v1", "secrets", "Secret", True)
REVISIONS = ResourceType("apps", "v1", "controllerrevisions", "ControllerRevision", True)
STATEFUL_SETS = ResourceType("apps", "v1", "statefulsets", "StatefulSet", True)
JOBS = ResourceType("batch", "v1", "jobs", "Job", True)
LEASES = ResourceType("coordination.k8s.io", "v1", "leases", "Lease", True)
NETWORK_POLICIES = ResourceType("networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy", True)
SNAPSHOTS = ResourceType(GROUP, "v1", "volumesnapshots", "VolumeSnapshot", True)

# These are cluster-scoped.
NAMESPACES = ResourceType("", "v1", "namespaces", "Namespace", False)
NODES = ResourceType("", "v1", "nodes", "Node", False)
VOLUMES = ResourceType("", "v1", "persistentvolumes", "PersistentVolume", False)
API_SERVICES = ResourceType("apiregistration.k8s.io", "v1", "apiservices", "APIService", False)
CRDS = ResourceType(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", False
)
STORAGE_CLASSES = ResourceType("storage.k8s.io", "v1", "storageclasses", "StorageClass", False)
SNAPSHOT_CLASSES = ResourceType(GROUP, "v1", "volumesnapshotclasses", "VolumeSnapshotClass", False)
SNAPSHOT_CONTENTS = ResourceType(
    GROUP, "v1", "volumesnapshotcontents", "VolumeSnapshotContent", False
)
SELF_REVIEWS = ResourceType(
    "authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False
)
ACCESS_REVIEWS = ResourceType(
    "authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", False
)
