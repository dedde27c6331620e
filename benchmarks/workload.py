"""The reference workload: 200 objects in each namespace, from a fixed seed."""

import base64
import random
from collections.abc import Iterator
from typing import Any

Manifest = dict[str, Any]

OBJECTS_PER_NAMESPACE = 200


def definition(kind: str = "Widget", group: str = "bench.example.com") -> Manifest:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


def namespace(name: str) -> Manifest:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def contents(namespace: str) -> Iterator[Manifest]:
    rng = random.Random(namespace)

    def make(api_version: str, kind: str, number: int, **fields: Any) -> Manifest:
        metadata = {
            "name": f"{kind.lower()}-{number}",
            "namespace": namespace,
            "labels": {"app": f"app-{number % 20}"},
        }
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    for n in range(70):
        lines = "".join(f"key{line}=v{rng.randrange(10**5)}\n" for line in range(100))
        yield make("v1", "ConfigMap", n, data={"settings": lines})
    for n in range(40):
        yield make("v1", "Secret", n, data={"key": base64.b64encode(rng.randbytes(256)).decode()})
    for n in range(20):
        labels = {"app": f"app-{n}"}
        variables = [{"name": f"VAR_{v}", "value": rng.randbytes(6).hex()} for v in range(10)]
        container = {"name": "app", "image": f"example.com/app:{n}", "env": variables}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        yield make("apps/v1", "Deployment", n, spec=spec)
        yield make("v1", "Service", n, spec={"selector": labels, "ports": [{"port": 80}]})
        yield make(
            "bench.example.com/v1", "Widget", n, spec={"size": n, "id": rng.randbytes(8).hex()}
        )
    rbac = "rbac.authorization.k8s.io"
    for n in range(10):
        yield make("v1", "ServiceAccount", n)
        rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]
        yield make(f"{rbac}/v1", "Role", n, rules=rules)
        role = {"apiGroup": rbac, "kind": "Role", "name": f"role-{n}"}
        account = {"kind": "ServiceAccount", "name": f"serviceaccount-{n}", "namespace": namespace}
        yield make(f"{rbac}/v1", "RoleBinding", n, roleRef=role, subjects=[account])
