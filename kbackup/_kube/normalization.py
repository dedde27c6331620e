"""Undoing what the API server does to a manifest: it fills in defaults, and respells values."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from kbackup._kube.conversion.autoscalers import is_same_annotation
from kbackup._kube.fields import by_key, same
from kbackup._kube.identity import CLUSTER_ROLE, CRD, ROLE, is_builtin_group
from kbackup._kube.manifests import Manifest, kind_of
from kbackup._kube.quantities import parse_quantity
from kbackup._kube.references import CONTAINER_LISTS

_Path = tuple[str, ...]

# These tables hold the ends of paths, in which the items of a list have no step of their own.
_RESOURCE_LISTS = {
    ("resources", "limits"),
    ("resources", "requests"),
    ("spec", "capacity"),
    ("spec", "hard"),
    ("spec", "overhead"),
    ("overhead", "podFixed"),
    *(("limits", n) for n in ("max", "min", "default", "defaultRequest", "maxLimitRequestRatio")),
    *(("status", name) for name in ("allocatable", "capacity", "hard", "used")),
}
_QUANTITIES = {
    ("emptyDir", "sizeLimit"),
    ("resourceFieldRef", "divisor"),
    ("target", "value"),
    ("target", "averageValue"),
    ("scaleUp", "tolerance"),
    ("scaleDown", "tolerance"),
}
_BASE64 = {("clientConfig", "caBundle"), ("spec", "caBundle")}
# The server takes "" or 0 in these for "not set".
_DEFAULTED_WHEN_EMPTY = {
    *(("spec", name) for name in ("type", "sessionAffinity", "externalTrafficPolicy")),
    *(("spec", name) for name in ("dnsPolicy", "restartPolicy", "schedulerName")),
    *(("spec", name) for name in ("serviceAccountName", "priorityClassName", "volumeName")),
    *((containers, "imagePullPolicy") for containers in CONTAINER_LISTS),
    *(
        (f"{probe}Probe", name)
        for probe in ("liveness", "readiness", "startup")
        for name in ("timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold")
    ),
    ("ports", "protocol"),
    ("ports", "targetPort"),
    ("httpGet", "path"),
    ("httpGet", "scheme"),
    ("subjects", "apiGroup"),
    ("roleRef", "apiGroup"),
}
# The server omits most fields that are "", 0 or false. It keeps these, so their loss is a change.
_KEPT_WHEN_EMPTY = {
    "allowPrivilegeEscalation",
    "automountServiceAccountToken",
    "fsGroup",
    "hostUsers",
    "labelSelector",
    "namespaceSelector",
    "podSelector",
    "runAsGroup",
    "runAsUser",
    "storageClassName",
}
# Fields that older servers lack, with the default by which newer ones behave as those did.
_LATER_DEFAULTS: dict[_Path, Any] = {
    ("spec", "internalTrafficPolicy"): "Cluster",
    ("spec", "allocateLoadBalancerNodePorts"): True,
    ("spec", "persistentVolumeClaimRetentionPolicy"): {
        "whenDeleted": "Retain",
        "whenScaled": "Retain",
    },
    ("spec", "completionMode"): "NonIndexed",
    ("spec", "podReplacementPolicy"): "TerminatingOrFailed",
    ("spec", "manualSelector"): False,
    ("spec", "suspend"): False,
    ("spec", "requiresRepublish"): False,
    ("spec", "seLinuxMount"): False,
    ("spec", "storageCapacity"): False,
    ("spec", "enableServiceLinks"): True,
    ("spec", "volumeMode"): "Filesystem",
    ("spec", "fsGroupPolicy"): "ReadWriteOnceWithFSType",
    ("spec", "volumeLifecycleModes"): ["Persistent"],
    ("spec", "exempt"): {"lendablePercent": 0, "nominalConcurrencyShares": 0},
    ("limited", "lendablePercent"): 0,
    ("preemptionPolicy",): "PreemptLowerPriority",
    ("rollingUpdate", "maxSurge"): 0,
    ("volumeClaimTemplates", "apiVersion"): "v1",
    ("volumeClaimTemplates", "kind"): "PersistentVolumeClaim",
    ("webhooks", "objectSelector"): {},
    ("webhooks", "reinvocationPolicy"): "Never",
    ("rules", "scope"): "*",
    ("service", "port"): 443,
}
_MAPS_OF_TEXT = {"annotations", "binaryData", "data", "labels", "matchLabels", "nodeSelector"}
# The server adds nothing to a selector, and every added term changes what it selects.
_SELECTORS = {
    "clusterRoleSelectors",
    "labelSelector",
    "namespaceSelector",
    "objectSelector",
    "podSelector",
    "selector",
}
_NETWORK_POLICY = "NetworkPolicy.networking.k8s.io"
# In these parts, leaving a field out is a choice: a policy with no `ingress` lets nothing in.
_WHOLE_PARTS = {
    _NETWORK_POLICY: "spec",
    ROLE: "rules",
    CLUSTER_ROLE: "rules",
}
_SMALLEST_RESOURCE = Decimal("0.001")


def only_declared(actual: Manifest, declared: Manifest) -> Manifest:
    """Return `actual` as `declared` spells it, without what `declared` leaves to the server."""
    result: Manifest = _Aligner.of(actual, drops_defaults=True).align(actual, declared, ())
    return result


def respelled(actual: Manifest, other: Manifest) -> Manifest:
    """Return `actual` as `other` spells it, wherever the server takes both for one value."""
    result: Manifest = _Aligner.of(actual, drops_defaults=False).align(actual, other, ())
    return result


@dataclass(frozen=True)
class _Aligner:
    """Walks two versions of an object side by side. It changes neither."""

    is_typed: bool
    """False for a custom resource or a schema, whose values are stored as they were written."""
    kind: str
    drops_defaults: bool

    @classmethod
    def of(cls, manifest: Manifest, drops_defaults: bool) -> Self:
        kind = kind_of(manifest)
        is_typed = is_builtin_group(kind.partition(".")[2]) and kind != CRD
        return cls(is_typed, kind, drops_defaults)

    def align(self, actual: Any, other: Any, path: _Path) -> Any:
        if isinstance(actual, dict) and isinstance(other, dict):
            return self._align_fields(actual, other, path)
        if isinstance(actual, list) and isinstance(other, list):
            return self._align_items(actual, other, path)
        if same(actual, other) or self._means_the_same(actual, other, path):
            return other  # Even where they are equal, one may be 1 and the other 1.0.
        return actual

    def _align_fields(self, actual: Manifest, other: Manifest, path: _Path) -> Manifest:
        result = {}
        if not self.drops_defaults:
            result = {n: v for n, v in actual.items() if not self._says_nothing(v, (*path, n))}
        elif self._is_whole(path):
            defaults = _policy_defaults(other, path) if self.kind == _NETWORK_POLICY else {}
            result = {n: v for n, v in actual.items() if not same(v, defaults.get(n))}
        for name, value in other.items():
            here = (*path, name)
            if value is None and self.drops_defaults and name in result:
                continue
            if self.drops_defaults and self._is_left_to_server(value, name in actual, here):
                result[name] = value
            elif name in actual:
                result[name] = self.align(actual[name], value, here)
            elif self._says_nothing(value, here):
                result[name] = value
        return result

    def _is_whole(self, path: _Path) -> bool:
        """Return whether a field that a manifest leaves out at this path is meant to be absent."""
        if not (self.is_typed and path):
            return False
        return path[0] == _WHOLE_PARTS.get(self.kind) or not _SELECTORS.isdisjoint(path)

    def _says_nothing(self, value: Any, path: _Path) -> bool:
        """Return whether one release of Kubernetes writes this value where another omits it."""
        return self.is_typed and (value is None or same(value, _LATER_DEFAULTS.get(path[-2:])))

    def _align_items(self, actual: list[Any], other: list[Any], path: _Path) -> list[Any]:
        if self.drops_defaults and path == ("metadata", "finalizers"):
            return [name for name in other if name in actual]  # Controllers add their own.
        if keyed := by_key(actual, other):
            return [self.align(item, keyed[1].get(key), path) for key, item in keyed[0].items()]
        if len(actual) == len(other):
            return [self.align(*pair, path) for pair in zip(actual, other, strict=True)]
        return actual

    def _is_left_to_server(self, declared: Any, is_stored: bool, path: _Path) -> bool:
        """Return whether a declared value says no more than leaving the field out would."""
        if declared is None:
            return True
        if declared:
            return False
        if is_stored:
            return self.is_typed and path[-2:] in _DEFAULTED_WHEN_EMPTY
        if len(path) > 1 and path[-2] in _MAPS_OF_TEXT and declared == "":
            return False
        if self.kind == "PodDisruptionBudget.policy" and path == ("spec", "selector"):
            return False  # An empty one selects every Pod, and an absent one selects none.
        return not (self.is_typed and path[-1] in _KEPT_WHEN_EMPTY)

    def _means_the_same(self, first: Any, second: Any, path: _Path) -> bool:
        if not self.is_typed:
            return False
        if path[:-1] == ("metadata", "annotations"):
            return is_same_annotation(path[-1], first, second)
        is_resource = path[-3:-1] in _RESOURCE_LISTS
        if is_resource or path[-2:] in _QUANTITIES:
            return _is_same_amount(first, second, is_rounded=is_resource)
        in_data = path[:1] == (("data",) if self.kind == "Secret" else ("binaryData",))
        if (in_data or path[-2:] in _BASE64) and isinstance(first, str) and isinstance(second, str):
            return "".join(first.splitlines()) == "".join(second.splitlines())
        return False


def _policy_defaults(declared: Manifest, path: _Path) -> Manifest:
    """Return the fields that the server fills in at a path of a NetworkPolicy."""
    if path == ("spec",):
        types = ["Ingress", "Egress"] if declared.get("egress") else ["Ingress"]
        return {"podSelector": {}, "policyTypes": types}
    return {"protocol": "TCP"} if path[-1] == "ports" else {}


def _is_same_amount(first: Any, second: Any, is_rounded: bool) -> bool:
    one, other = parse_quantity(first), parse_quantity(second)
    if one is None or other is None:
        return False
    if is_rounded:  # Upwards, to a thousandth.
        return math.ceil(one / _SMALLEST_RESOURCE) == math.ceil(other / _SMALLEST_RESOURCE)
    return one == other
