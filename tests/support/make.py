"""Short ways to write manifests."""

import base64

RBAC = "rbac.authorization.k8s.io"
ADMISSION = "admissionregistration.k8s.io/v1"


def any(api_version, kind, name, /, labels=None, annotations=None, owner=None, meta=None, **fields):
    metadata = {"name": name, "labels": labels, "annotations": annotations, **(meta or {})}
    if owner:
        metadata["ownerReferences"] = [reference(owner)]
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def reference(owner, controller=True):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "controller": controller,
        **identity,
    }


def config_map(name, data=None, **rest):
    return any("v1", "ConfigMap", name, data=data or {"key": "value"}, **rest)


def secret(name, password="hunter2-secret", **rest):
    return any("v1", "Secret", name, data={"password": b64(password)}, **rest)


def b64(text):
    return base64.b64encode(text.encode()).decode()


def account(name, **rest):
    return any("v1", "ServiceAccount", name, **rest)


def service(name, ports=None, labels=None, **spec):
    spec = {"selector": {"app": name}, "ports": ports or [{"port": 80}], **spec}
    return any("v1", "Service", name, labels=labels, spec=spec)


def pod_spec(image="app:1", env=None, **spec):
    return {"containers": [{"name": "app", "image": image, "env": env or []}], **spec}


def pod(name, labels=None, **spec):
    return any("v1", "Pod", name, labels=labels, spec=pod_spec(**spec))


def workload(kind, name, replicas=0, selector=None, labels=None, spec=None, **pod):
    selector = selector or {"app": name}
    template = {"metadata": {"labels": selector}, "spec": pod_spec(**pod)}
    base = {"replicas": replicas, "selector": {"matchLabels": selector}, "template": template}
    return any("apps/v1", kind, name, labels=labels, spec=base | (spec or {}))


def deployment(name, **rest):
    return workload("Deployment", name, **rest)


def stateful_set(name, replicas=2, **rest):
    template = {"metadata": {"name": "data"}, "spec": claim("data")["spec"]}
    spec = {
        "serviceName": name,
        "volumeClaimTemplates": [template],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }
    return workload("StatefulSet", name, replicas, spec=spec, **rest)


def job(name, **spec):
    return any(
        "batch/v1",
        "Job",
        name,
        spec={"template": {"spec": pod_spec(restartPolicy="Never")}, **spec},
    )


def claim(name, **spec):
    base = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return any("v1", "PersistentVolumeClaim", name, spec=base | {"storageClassName": "none"} | spec)


def volume(name, policy="Retain", **spec):
    base = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": "none",
    }
    return any("v1", "PersistentVolume", name, spec=base | spec)


def role(name, kind="Role", verbs=("get",), **rest):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": list(verbs)}]
    return any(f"{RBAC}/v1", kind, name, rules=rules, **rest)


def binding(name, role_kind, role_name, *subjects, kind="RoleBinding"):
    role = {"apiGroup": RBAC, "kind": role_kind, "name": role_name}
    return any(f"{RBAC}/v1", kind, name, roleRef=role, subjects=list(subjects))


def subject(namespace, name):
    return {"kind": "ServiceAccount", "namespace": namespace, "name": name}


def definition(
    kind,
    group,
    versions=("v1",),
    status=False,
    scope="Namespaced",
    schema=None,
    plural=None,
    **spec,
):
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    plural = plural or f"{kind.lower()}s"
    served = [
        {
            "name": name,
            "served": True,
            "storage": name == versions[0],
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}} if status else {},
        }
        for name in versions
    ]
    names = {"kind": kind, "plural": plural}
    spec = {"group": group, "scope": scope, "names": names, "versions": served, **spec}
    return any(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec
    )


def only_in(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def webhook(
    namespace, client, resources=("configmaps",), kind="Validating", operations=("CREATE", "UPDATE")
):
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": list(operations),
        "resources": list(resources),
    }
    hook = {
        "name": "guard.example.com",
        "clientConfig": client,
        "rules": [rule],
        "namespaceSelector": only_in(namespace),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 5,
    }
    return any(ADMISSION, f"{kind}WebhookConfiguration", namespace, webhooks=[hook])


def dead_backend(namespace):
    """A Service that does not exist, so nothing is ever dialled."""
    return {"service": {"namespace": namespace, "name": "absent"}}


def api_service(group, namespace):
    spec = {
        "group": group,
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        **dead_backend(namespace),
    }
    return any("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=spec)
