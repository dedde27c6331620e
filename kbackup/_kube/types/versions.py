"""How the API versions of a type stand to each other."""

import re
from collections.abc import Iterable

_BETA = {"v1beta1": "v1"}
_APPS_BETA = {"v1beta2": "v1"}

# Promoted without a change of shape or meaning: each version, and the one after it.
_PROMOTED = {
    "controllerrevisions.apps": _BETA | _APPS_BETA,
    "daemonsets.apps": _APPS_BETA,
    "deployments.apps": _APPS_BETA,
    "replicasets.apps": _APPS_BETA,
    "statefulsets.apps": _APPS_BETA,
    "cronjobs.batch": {"v2alpha1": "v1beta1"} | _BETA,
    "horizontalpodautoscalers.autoscaling": {"v2beta2": "v2"},
    "ingressclasses.networking.k8s.io": _BETA,
    "servicecidrs.networking.k8s.io": _BETA,
    "priorityclasses.scheduling.k8s.io": {"v1alpha1": "v1beta1"} | _BETA,
    "runtimeclasses.node.k8s.io": _BETA,
    "apiservices.apiregistration.k8s.io": _BETA,
    "leases.coordination.k8s.io": _BETA,
    "csidrivers.storage.k8s.io": _BETA,
    "storageclasses.storage.k8s.io": _BETA,
    "volumeattributesclasses.storage.k8s.io": _BETA,
    "validatingadmissionpolicies.admissionregistration.k8s.io": _BETA,
    "validatingadmissionpolicybindings.admissionregistration.k8s.io": _BETA,
    "flowschemas.flowcontrol.apiserver.k8s.io": {
        "v1beta1": "v1beta2",
        "v1beta2": "v1beta3",
        "v1beta3": "v1",
    },
    "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io": {"v1beta1": "v1beta2"},
    **{
        f"{resource}.rbac.authorization.k8s.io": _BETA
        for resource in ("roles", "rolebindings", "clusterroles", "clusterrolebindings")
    },
}


def promoted_to(type_id: str, version: str) -> str | None:
    """Return the next version of a type, if a manifest means the same in it."""
    return _PROMOTED.get(type_id, {}).get(version)


def newest(versions: Iterable[str]) -> str:
    """Return the version that Kubernetes prefers: stable, then beta, then alpha, highest first."""
    return max(versions, key=_priority)


def _priority(version: str) -> tuple[int, ...]:
    found = re.fullmatch(r"v([0-9]+)(?:(alpha|beta)([0-9]+))?", version)
    if found is None:
        return ()
    return ("alpha", "beta", None).index(found[2]), int(found[1]), int(found[3] or 0)
