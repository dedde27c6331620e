"""How the API versions of a type stand to each other."""

import re
from collections.abc import Iterable

# Promoted without a change of shape or meaning.
_PROMOTED = {
    "cronjobs.batch": {"v1beta1": "v1"},
    "horizontalpodautoscalers.autoscaling": {"v2beta2": "v2"},
    "ingressclasses.networking.k8s.io": {"v1beta1": "v1"},
    "priorityclasses.scheduling.k8s.io": {"v1beta1": "v1"},
    "runtimeclasses.node.k8s.io": {"v1beta1": "v1"},
    "apiservices.apiregistration.k8s.io": {"v1beta1": "v1"},
    "leases.coordination.k8s.io": {"v1beta1": "v1"},
    "csidrivers.storage.k8s.io": {"v1beta1": "v1"},
    "storageclasses.storage.k8s.io": {"v1beta1": "v1"},
    "volumeattributesclasses.storage.k8s.io": {"v1beta1": "v1"},
    "validatingadmissionpolicies.admissionregistration.k8s.io": {"v1beta1": "v1"},
    "validatingadmissionpolicybindings.admissionregistration.k8s.io": {"v1beta1": "v1"},
    "flowschemas.flowcontrol.apiserver.k8s.io": {"v1beta2": "v1", "v1beta3": "v1"},
    "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io": {"v1beta3": "v1"},
    **{
        f"{resource}.rbac.authorization.k8s.io": {"v1beta1": "v1"}
        for resource in ("roles", "rolebindings", "clusterroles", "clusterrolebindings")
    },
}


def is_promoted(type_id: str, old: str, new: str) -> bool:
    """Return whether a manifest of the old version means the same in the new one."""
    return _PROMOTED.get(type_id, {}).get(old) == new


def newest(versions: Iterable[str]) -> str:
    """Return the version that Kubernetes prefers: stable, then beta, then alpha, highest first."""
    return max(versions, key=_priority)


def _priority(version: str) -> tuple[int, ...]:
    found = re.fullmatch(r"v([0-9]+)(?:(alpha|beta)([0-9]+))?", version)
    if found is None:
        return ()
    return ("alpha", "beta", None).index(found[2]), int(found[1]), int(found[3] or 0)
