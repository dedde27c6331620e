"""Which API version follows which, and converting a manifest along that line."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from kbackup._kube.catalog import Catalog
from kbackup._kube.conversion import (
    autoscalers,
    budgets,
    definitions,
    flow_control,
    networking,
    webhooks,
    workloads,
)
from kbackup._kube.identity import ResourceType, qualified, split_api_version
from kbackup._kube.manifests import Manifest
from kbackup._kube.types.builtin import has_no_successor, plural_of
from kbackup._kube.types.versions import promoted_to

_Change = Callable[[Manifest], Iterable[str] | None]
"""Changes a manifest in place. It may return notes on what it did to keep the meaning."""

_EXTENSIONS = "extensions/v1beta1"
_NETWORKING = "networking.k8s.io/"
_ADMISSION = "admissionregistration.k8s.io/"
_FLOW = "flowcontrol.apiserver.k8s.io/"
_AUTOSCALER = "HorizontalPodAutoscaler"
_LEVEL = "PriorityLevelConfiguration"

# The steps that change more than the version's name. types/versions has the others.
_STEPS: dict[tuple[str, str], tuple[str, _Change | None]] = {
    (_EXTENSIONS, "Deployment"): ("apps/v1", workloads.deployment_from_extensions),
    (_EXTENSIONS, "DaemonSet"): ("apps/v1", workloads.daemon_set_from_extensions),
    (_EXTENSIONS, "ReplicaSet"): ("apps/v1", workloads.select_template_labels),
    (_EXTENSIONS, "Ingress"): (_NETWORKING + "v1beta1", None),
    (_EXTENSIONS, "NetworkPolicy"): (_NETWORKING + "v1", None),
    (_EXTENSIONS, "PodSecurityPolicy"): ("policy/v1beta1", None),
    ("apps/v1beta1", "Deployment"): ("apps/v1", workloads.deployment_from_v1beta1),
    ("apps/v1beta1", "StatefulSet"): ("apps/v1", workloads.stateful_set_from_v1beta1),
    (_NETWORKING + "v1beta1", "Ingress"): (_NETWORKING + "v1", networking.ingress_from_v1beta1),
    ("discovery.k8s.io/v1beta1", "EndpointSlice"): (
        "discovery.k8s.io/v1",
        networking.slice_from_v1beta1,
    ),
    ("policy/v1beta1", "PodDisruptionBudget"): ("policy/v1", budgets.from_v1beta1),
    ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition"): (
        "apiextensions.k8s.io/v1",
        definitions.from_v1beta1,
    ),
    **{
        (_ADMISSION + "v1beta1", kind): (_ADMISSION + "v1", webhooks.from_v1beta1)
        for kind in webhooks.KINDS
    },
    ("autoscaling/v1", _AUTOSCALER): ("autoscaling/v2beta2", autoscalers.from_v1),
    ("autoscaling/v2beta1", _AUTOSCALER): ("autoscaling/v2beta2", autoscalers.from_v2beta1),
    (_FLOW + "v1beta2", _LEVEL): (_FLOW + "v1beta3", flow_control.level_from_v1beta2),
    (_FLOW + "v1beta3", _LEVEL): (_FLOW + "v1", flow_control.level_from_v1beta3),
}


class ConversionError(Exception):
    """A manifest does not have the shape of its API version."""


class Converted(NamedTuple):
    """A manifest in a later API version."""

    manifest: Manifest
    notes: tuple[str, ...]
    """What was done to keep its meaning, beyond moving fields."""


def later_versions(api_version: str, kind: str) -> list[str]:
    """Return the API versions that a manifest can be converted to, oldest first."""
    return [version for version, _ in _steps_from(api_version, kind)]


def served_successor(api_version: str, kind: str, served: Catalog) -> ResourceType | None:
    """Return the newest served type that a manifest can be converted to."""
    later = (served_as(each, kind, served) for each in reversed(later_versions(api_version, kind)))
    return next(filter(None, later), None)


def served_as(api_version: str, kind: str, served: Catalog) -> ResourceType | None:
    """Return the type in exactly this API version, if that is served."""
    group, version = split_api_version(api_version)
    type = served.by_kind(group, kind)
    return type.at(version) if type and version in (type.version, *type.versions) else None


def convert(manifest: Manifest, api_version: str) -> Converted:
    """Return a copy of a manifest in its own API version, or in one of its `later_versions`.

    Fields that its version does not know stay, so that the server reports them.
    """
    result, notes, saved_as = copy.deepcopy(manifest), list[str](), manifest["apiVersion"]
    for version, change in _steps_from(saved_as, manifest["kind"]):
        if result["apiVersion"] == api_version:
            break
        try:
            notes += (change and change(result)) or ()
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ConversionError(
                f"it is no valid {manifest['kind']} of {saved_as}, "
                f"so it cannot be converted to {api_version}"
            ) from None
        result["apiVersion"] = version
    assert result["apiVersion"] == api_version
    return Converted(result, tuple(notes))


def as_served(manifest: Manifest, served: Catalog) -> Manifest | None:
    """Return a manifest as a cluster with these types takes it.

    That is the manifest itself if it needs no conversion or has none, and None if its kind was
    removed with no successor.
    """
    api_version, kind = manifest.get("apiVersion"), manifest.get("kind")
    if not (isinstance(api_version, str) and isinstance(kind, str)):
        return manifest
    group, _ = split_api_version(api_version)
    if served_as(api_version, kind, served) or group in served.unavailable:
        return manifest
    if type := served_successor(api_version, kind, served):
        try:
            return convert(manifest, type.api_version).manifest
        except ConversionError:
            return manifest
    return None if has_no_successor(group, kind) else manifest


def in_one_version(first: Manifest, second: Manifest) -> tuple[Manifest, Manifest]:
    """Return two forms of an object in the first API version that both reach, or as they are."""
    if first["apiVersion"] == second["apiVersion"]:
        return first, second
    one, other = (
        [m["apiVersion"], *later_versions(m["apiVersion"], m["kind"])] for m in (first, second)
    )
    if common := next((version for version in one if version in other), None):
        try:
            return convert(first, common).manifest, convert(second, common).manifest
        except ConversionError:
            pass
    return first, second


def _steps_from(api_version: str, kind: str) -> Iterator[tuple[str, _Change | None]]:
    while step := _STEPS.get((api_version, kind)) or _promotion(api_version, kind):
        yield step
        api_version = step[0]


def _promotion(api_version: str, kind: str) -> tuple[str, None] | None:
    group, version = split_api_version(api_version)
    new = promoted_to(qualified(plural_of(kind), group), version)
    return (f"{group}/{new}", None) if new else None
