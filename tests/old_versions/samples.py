"""Manifests in the API versions that Kubernetes 1.21 still served, and a server's view of them."""

import json
from pathlib import Path

from tests.support import make

FROZEN = Path(__file__).with_name("answers-1.21.json")
GROUP = "old-versions.example.com"
_PREFIX = "autoscaling.alpha.kubernetes.io/"


def ingress(name, api_version="extensions/v1beta1"):
    bucket = {"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "static"}}
    paths = [
        {"path": "/a/.*", "backend": {"serviceName": "web", "servicePort": "http"}},
        {"backend": {"serviceName": "web", "servicePort": 8080}},
        {"path": "/static", "pathType": "Prefix", "backend": bucket},
    ]
    spec = {
        "backend": {"serviceName": "fallback", "servicePort": 80},
        "rules": [{"host": f"{name}.example.com", "http": {"paths": paths}}, {"host": "bare.test"}],
        "tls": [{"secretName": "certificate"}],
    }
    return make.any(api_version, "Ingress", name, spec=spec)


def budget(name, api_version="policy/v1beta1", **spec):
    return make.any(api_version, "PodDisruptionBudget", name, spec={"minAvailable": 1, **spec})


def scaler(name, version, annotations=None, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 5, **spec}
    kind = "HorizontalPodAutoscaler"
    return make.any(f"autoscaling/{version}", kind, name, annotations=annotations, spec=spec)


def webhooks(name, kind="Validating", names=("guard",), **fields):
    """Its rule is for a kind that no cluster has, and its Service does not exist."""
    rule = {"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["nothings"]}
    rules = [rule | {"operations": ["CREATE"]}]
    common = {"clientConfig": make.dead_backend("nowhere"), "rules": rules}
    hooks = [{"name": f"{one}.example.com", **common, **fields} for one in names]
    api_version = "admissionregistration.k8s.io/v1beta1"
    return make.any(api_version, f"{kind}WebhookConfiguration", name, webhooks=hooks)


def definition(kind, group=GROUP, **spec):
    plural = f"{kind.lower()}s"
    spec = {"group": group, "names": {"kind": kind, "plural": plural}, **spec}
    api_version = "apiextensions.k8s.io/v1beta1"
    return make.any(api_version, "CustomResourceDefinition", f"{plural}.{group}", spec=spec)


def workload(api_version, kind, name, **spec):
    """With neither labels nor a selector of its own, which the oldest versions allowed."""
    template = {"metadata": {"labels": {"app": name}}, "spec": make.pod_spec()}
    return make.any(api_version, kind, name, spec={"template": template, **spec})


def level(name, version="v1beta1", annotations=None, **limited):
    spec = {"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}, **limited}}
    api_version = f"flowcontrol.apiserver.k8s.io/{version}"
    kind = "PriorityLevelConfiguration"
    return make.any(api_version, kind, name, annotations=annotations, spec=spec)


_LABELLED = {"matchLabels": {"queue": "orders"}}
_SERVICE = {"apiVersion": "v1", "kind": "Service", "name": "web"}
_METRICS = [
    {"type": "Resource", "resource": {"name": "memory", "targetAverageValue": "1Gi"}},
    {"type": "Pods", "pods": {"metricName": "p", "targetAverageValue": "5", "selector": _LABELLED}},
    {"type": "Object", "object": {"target": _SERVICE, "metricName": "o", "targetValue": "2k"}},
    {"type": "External", "external": {"metricName": "e", "targetValue": "3"}},
    {
        "type": "External",
        "external": {"metricName": "f", "metricSelector": _LABELLED, "targetAverageValue": "4"},
    },
]
_CPU = {"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": 60}}
_AVERAGED = {
    "describedObject": _SERVICE,
    "metric": {"name": "hits", "selector": _LABELLED},
    "target": {"type": "AverageValue", "averageValue": "7"},
}
_POLICY = {"type": "Pods", "value": 1, "periodSeconds": 60}
_MODERN_SCALING = {
    "metrics": [{"type": "Object", "object": _AVERAGED}],
    "behavior": {"scaleDown": {"stabilizationWindowSeconds": 30, "policies": [_POLICY]}},
}
SIZED = {
    "type": "object",
    "properties": {"spec": {"type": "object", "properties": {"size": {"type": "integer"}}}},
}
# As early generators wrote it. None of its parts is structural.
LOOSE = {
    "properties": {
        "kind": {"description": "Its kind."},
        "metadata": {
            "description": "The usual.",
            "properties": {"labels": {"type": "object"}, "name": {"type": "string"}},
        },
        "spec": {
            "properties": {
                "size": {"type": "integer", "maximum": 9},
                "port": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
                "tags": {"type": "array"},
            },
            "oneOf": [
                {"required": ["size"], "description": "By size."},
                {"required": ["preset"], "properties": {"preset": {"pattern": "^[a-z]+$"}}},
            ],
        },
    }
}
_COLUMN = {"name": "Size", "type": "integer", "JSONPath": ".spec.size"}
_TWO_VERSIONS = [
    {"name": "v1", "served": True, "storage": True, "additionalPrinterColumns": [_COLUMN]},
    {"name": "v2", "served": True, "storage": False},
]
_TOPOLOGY = {"kubernetes.io/hostname": "node-a", "topology.kubernetes.io/zone": "west"}
_JOB = {"spec": make.job("j")["spec"]}

# Each manifest to create, with the old version to read it in. It is also read in the newest.
SAMPLES = [
    (manifest, read_as or manifest["apiVersion"])
    for manifest, read_as in [
        (ingress("extensions"), None),
        (ingress("networking", "networking.k8s.io/v1beta1"), None),
        (budget("empty", selector={}), None),
        (budget("no-terms", selector={"matchLabels": {}}), None),
        (budget("unset"), None),
        (budget("some", selector=_LABELLED), None),
        (budget("all", "policy/v1", selector={}), "policy/v1beta1"),
        (scaler("every-metric", "v2beta1", metrics=[*_METRICS, _CPU]), None),
        (scaler("no-metric", "v2beta1"), None),
        (scaler("modern", "v2beta2", **_MODERN_SCALING), "autoscaling/v2beta1"),
        (scaler("modern-in-v1", "v2beta2", **_MODERN_SCALING), "autoscaling/v1"),
        (scaler("cpu", "v1", targetCPUUtilizationPercentage=40), None),
        (scaler("nothing", "v1"), None),
        (
            scaler(
                "annotated",
                "v1",
                {_PREFIX + "metrics": json.dumps(_METRICS)},
                targetCPUUtilizationPercentage=40,
            ),
            None,
        ),
        (webhooks("defaults"), None),
        (webhooks("chosen", "Mutating", sideEffects="None", failurePolicy="Fail"), None),
        (definition("Bare", version="v1"), None),
        (definition("Loose", version="v1", validation={"openAPIV3Schema": LOOSE}), None),
        (
            definition(
                "Shared",
                version="v1",
                scope="Cluster",
                validation={"openAPIV3Schema": SIZED},
                subresources={"status": {}},
                additionalPrinterColumns=[_COLUMN],
            ),
            None,
        ),
        (
            definition(
                "Hooked",
                versions=_TWO_VERSIONS,
                preserveUnknownFields=False,
                validation={"openAPIV3Schema": SIZED},
                conversion={
                    "strategy": "Webhook",
                    "webhookClientConfig": make.dead_backend("nowhere"),
                },
            ),
            None,
        ),
        (
            make.any(
                "discovery.k8s.io/v1beta1",
                "EndpointSlice",
                "by-hand",
                addressType="IPv4",
                endpoints=[{"addresses": ["192.0.2.1"], "topology": _TOPOLOGY}],
            ),
            None,
        ),
        (
            make.any(
                "batch/v1beta1",
                "CronJob",
                "yearly",
                spec={"schedule": "@yearly", "suspend": True, "jobTemplate": _JOB},
            ),
            None,
        ),
    ]
]
NEWEST_IN_1_21 = {
    "Ingress": "networking.k8s.io/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2beta2",
}


def frozen():
    """What `test_against_1_21.py` last got from the server."""
    return json.loads(FROZEN.read_text())
