"""Choosing the API version in which to write a saved type."""

from typing import NamedTuple

from kbackup._kube.identity import CRD, Key, ResourceType
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._rules.context import RuleInputs

# Versions of built-in types that were promoted without a change of shape or meaning.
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


class Choice(NamedTuple):
    """The type to write."""

    type: ResourceType
    unserved: str = ""
    """Why it cannot be written, unless the restore itself brings its definition."""


def choose_version(saved: ResourceType, inputs: RuleInputs) -> Choice:
    served = inputs.live.catalog.by_kind(saved.group, saved.kind)
    if served is None:
        down = inputs.live.catalog.unavailable.get(saved.group)
        cause = down or "install its CRD or operator first"
        return Choice(
            saved, f"the cluster does not serve {saved.kind} in {saved.api_version}: {cause}"
        )
    if served.namespaced != saved.namespaced:
        scope = "namespaced" if served.namespaced else "cluster-scoped"
        return Choice(saved, f"{saved.kind} is {scope} in the cluster, but not in the backup")
    if saved.version in served.versions:
        return Choice(served.at(saved.version))
    for version in served.versions:
        if _PROMOTED.get(saved.id, {}).get(saved.version) == version or _alike(
            saved, version, inputs
        ):
            return Choice(served.at(version))
    return Choice(
        served.at(saved.version),
        f"it was saved as {saved.api_version}, but the cluster serves {served.id} only in "
        f"{', '.join(served.versions)}, and no safe conversion is known",
    )


def _alike(saved: ResourceType, version: str, inputs: RuleInputs) -> bool:
    """Whether a CRD's own converter would only have changed apiVersion, or the schemas agree."""
    key = Key.of(CRD, saved.id)
    old, new = inputs.saved.get(key), inputs.live.get(key)
    for definition in (old, new):
        plain = dig(definition, "spec", "conversion", "strategy") in (None, "None")
        if plain and {saved.version, version} <= _schemas(definition).keys():
            return True
    schema = _schemas(old).get(saved.version)
    return schema is not None and schema == _schemas(new).get(version)


def _schemas(definition: Manifest | None) -> dict[str, Manifest | None]:
    return {
        version["name"]: version.get("schema") for version in each(definition, "spec", "versions")
    }
