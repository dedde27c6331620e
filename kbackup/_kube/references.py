"""Where Kubernetes' own kinds name other objects."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kbackup._kube.identity import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    STORAGE_CLASS,
    Key,
    qualified,
)
from kbackup._kube.manifests import Manifest, dig, each, kind_of
from kbackup._kube.snapshots import SNAPSHOT, SNAPSHOT_CLASS, SNAPSHOT_CONTENT, content_name

POD_SPEC_PATHS = {
    "Pod": ("spec",),
    "PodTemplate": ("template", "spec"),
    "ControllerRevision.apps": ("data", "spec", "template", "spec"),
    "CronJob.batch": ("spec", "jobTemplate", "spec", "template", "spec"),
    **dict.fromkeys(
        (
            "Deployment.apps",
            "StatefulSet.apps",
            "DaemonSet.apps",
            "ReplicaSet.apps",
            "ReplicationController",
            "Job.batch",
            "DeploymentConfig.apps.openshift.io",
        ),
        ("spec", "template", "spec"),
    ),
}
CONTAINER_LISTS = ("containers", "initContainers", "ephemeralContainers")

PRIORITY_CLASS = "PriorityClass.scheduling.k8s.io"
RUNTIME_CLASS = "RuntimeClass.node.k8s.io"
INGRESS_CLASS = "IngressClass.networking.k8s.io"

_ATTRIBUTES_CLASS = "VolumeAttributesClass.storage.k8s.io"
_DEVICE_CLASS = "DeviceClass.resource.k8s.io"
_TRUST_BUNDLE = "ClusterTrustBundle.certificates.k8s.io"
_CREDENTIAL_SPEC = "GMSACredentialSpec.windows.k8s.io"
_PRIORITY_LEVEL = "PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io"
_POLICIES = tuple(
    f"{way}AdmissionPolicy.admissionregistration.k8s.io" for way in ("Validating", "Mutating")
)
_INGRESS = "Ingress.networking.k8s.io"
_DEVICE_CLAIM = "ResourceClaim.resource.k8s.io"
_DEVICE_CLAIM_TEMPLATE = "ResourceClaimTemplate.resource.k8s.io"

INGRESS_PARAMETERS = ("IngressClassParams.elbv2.k8s.aws", "IngressClassParams.eks.amazonaws.com")
"""The known kinds of an IngressClass's parameters. Rights to read them are granted in advance."""
RARELY_SHARED_KINDS = (
    _ATTRIBUTES_CLASS,
    _DEVICE_CLASS,
    _TRUST_BUNDLE,
    _CREDENTIAL_SPEC,
    _PRIORITY_LEVEL,
    *_POLICIES,
    *INGRESS_PARAMETERS,
)
"""The shared kinds that few backups need, and then only a few objects of."""
SHARED_KINDS = (
    "PersistentVolume",
    SNAPSHOT_CONTENT,
    SNAPSHOT_CLASS,
    STORAGE_CLASS,
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    INGRESS_CLASS,
    CLUSTER_ROLE,
    *RARELY_SHARED_KINDS,
)
"""The cluster-scoped kinds that a reference can lead to, each before those that it refers to."""

# Each row is the kind referred to, and the dotted path of the field that holds its name.
# A key that has dots of its own stands in brackets.
_STEP = re.compile(r"\[(.+?)\]|([^.\[]+)")
_VOLUME_CLASSES = (
    (STORAGE_CLASS, "spec.storageClassName"),
    (STORAGE_CLASS, "metadata.annotations[volume.beta.kubernetes.io/storage-class]"),
    (_ATTRIBUTES_CLASS, "spec.volumeAttributesClassName"),
)
# Before v1beta2, a request names its class itself.
_DEVICE_CLASSES = tuple(
    (_DEVICE_CLASS, f"spec.devices.requests.{form}deviceClassName")
    for form in ("exactly.", "firstAvailable.", "")
)
_WITH_SECRET_REF = ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos")
_WINDOWS_ACCOUNT = (_CREDENTIAL_SPEC, "securityContext.windowsOptions.gmsaCredentialSpecName")
_IN_CONTAINER = (
    _WINDOWS_ACCOUNT,
    ("ConfigMap", "env.valueFrom.configMapKeyRef.name"),
    ("Secret", "env.valueFrom.secretKeyRef.name"),
    ("ConfigMap", "envFrom.configMapRef.name"),
    ("Secret", "envFrom.secretRef.name"),
)
_IN_POD_SPEC = (
    ("ServiceAccount", "serviceAccountName"),
    ("ServiceAccount", "serviceAccount"),
    (PRIORITY_CLASS, "priorityClassName"),
    (RUNTIME_CLASS, "runtimeClassName"),
    ("Secret", "imagePullSecrets.name"),
    ("ConfigMap", "volumes.configMap.name"),
    ("Secret", "volumes.secret.secretName"),
    ("Secret", "volumes.csi.nodePublishSecretRef.name"),
    ("Secret", "volumes.azureFile.secretName"),
    *(("Secret", f"volumes.{v}.secretRef.name") for v in _WITH_SECRET_REF),
    ("Endpoints", "volumes.glusterfs.endpoints"),
    ("PersistentVolumeClaim", "volumes.persistentVolumeClaim.claimName"),
    ("ConfigMap", "volumes.projected.sources.configMap.name"),
    ("Secret", "volumes.projected.sources.secret.name"),
    (_TRUST_BUNDLE, "volumes.projected.sources.clusterTrustBundle.name"),
    *((kind, f"volumes.ephemeral.volumeClaimTemplate.{path}") for kind, path in _VOLUME_CLASSES),
    (_DEVICE_CLAIM, "resourceClaims.resourceClaimName"),
    (_DEVICE_CLAIM_TEMPLATE, "resourceClaims.resourceClaimTemplateName"),
    _WINDOWS_ACCOUNT,
    *((kind, f"{field}.{path}") for field in CONTAINER_LISTS[:2] for kind, path in _IN_CONTAINER),
)
_IN_OBJECT: dict[str, tuple[tuple[str, str], ...]] = {
    "PersistentVolumeClaim": (("PersistentVolume", "spec.volumeName"), *_VOLUME_CLASSES),
    "PersistentVolume": _VOLUME_CLASSES,
    _DEVICE_CLAIM: _DEVICE_CLASSES,
    _DEVICE_CLAIM_TEMPLATE: tuple((kind, f"spec.{path}") for kind, path in _DEVICE_CLASSES),
    "FlowSchema.flowcontrol.apiserver.k8s.io": (
        (_PRIORITY_LEVEL, "spec.priorityLevelConfiguration.name"),
    ),
    **{kind.replace(".", "Binding.", 1): ((kind, "spec.policyName"),) for kind in _POLICIES},
    SNAPSHOT: ((SNAPSHOT_CLASS, "spec.volumeSnapshotClassName"),),
    SNAPSHOT_CONTENT: ((SNAPSHOT_CLASS, "spec.volumeSnapshotClassName"),),
    "StatefulSet.apps": (
        ("Service", "spec.serviceName"),
        *((kind, f"spec.volumeClaimTemplates.{path}") for kind, path in _VOLUME_CLASSES),
    ),
    "ServiceAccount": (("Secret", "imagePullSecrets.name"),),
    _INGRESS: (
        (INGRESS_CLASS, "spec.ingressClassName"),
        ("Secret", "spec.tls.secretName"),
        ("Service", "spec.defaultBackend.service.name"),
        ("Service", "spec.rules.http.paths.backend.service.name"),
    ),
}
_AUTOSCALER = "HorizontalPodAutoscaler.autoscaling"
REFERRING_KINDS = frozenset(
    {*POD_SPEC_PATHS, *_IN_OBJECT, ROLE_BINDING, CLUSTER_ROLE_BINDING, INGRESS_CLASS, _AUTOSCALER}
)

_Tree = dict[str, "_Tree | str"]


def _tree(rows: tuple[tuple[str, str], ...]) -> _Tree:
    """Merge paths, so that one walk finds them all."""
    root: _Tree = {}
    for kind, path in rows:
        *parents, field = (bracketed or plain for bracketed, plain in _STEP.findall(path))
        node = root
        for parent in parents:
            child = node.setdefault(parent, {})
            assert isinstance(child, dict)
            node = child
        node[field] = kind
    return root


def _rows_for(kind: str) -> tuple[tuple[str, str], ...]:
    prefix = ".".join(POD_SPEC_PATHS.get(kind, ()))
    in_pod = tuple((target, f"{prefix}.{path}") for target, path in _IN_POD_SPEC) if prefix else ()
    return _IN_OBJECT.get(kind, ()) + in_pod


_TREES = {kind: _tree(_rows_for(kind)) for kind in REFERRING_KINDS}


class Reference(NamedTuple):
    """A field that names another object: `holder[field]` is the name of `target`."""

    target: Key
    holder: Manifest
    field: str


def references(kind: str, manifest: Manifest) -> list[Reference]:
    if kind not in REFERRING_KINDS:
        return []
    namespace = manifest["metadata"].get("namespace") or ""
    found: list[tuple[str, Manifest, str]] = []
    _walk(manifest, _TREES[kind], found)
    found += _typed_references(kind, manifest)
    return [
        Reference(Key.of(to, holder[field], "" if to in SHARED_KINDS else namespace), holder, field)
        for to, holder, field in found
        if holder.get(field) and isinstance(holder[field], str)
    ]


def _walk(value: object, tree: _Tree, found: list[tuple[str, Manifest, str]]) -> None:
    if isinstance(value, list):
        for item in value:
            _walk(item, tree, found)
    elif isinstance(value, dict):
        for field, branch in tree.items():
            if field not in value:
                continue
            if isinstance(branch, str):
                found.append((branch, value, field))
            else:
                _walk(value[field], branch, found)


def _typed_references(kind: str, manifest: Manifest) -> Iterator[tuple[str, Manifest, str]]:
    """Yield the references that state their own kind, or have no fixed field."""
    if kind in (ROLE_BINDING, CLUSTER_ROLE_BINDING):
        for role in each(manifest, "roleRef"):
            yield ROLE if role.get("kind") == "Role" else CLUSTER_ROLE, role, "name"
    elif kind == _AUTOSCALER:
        for scaled in each(manifest, "spec", "scaleTargetRef"):
            yield kind_of(scaled), scaled, "name"
        for described in each(manifest, "spec", "metrics", "object", "describedObject"):
            if described.get("kind") != NAMESPACE:  # That stands for its own, whatever the name.
                yield kind_of(described), described, "name"
    elif kind == _INGRESS:
        yield from _by_group(each(manifest, "spec", "defaultBackend", "resource"))
        yield from _by_group(
            each(manifest, "spec", "rules", "http", "paths", "backend", "resource")
        )
    elif kind == INGRESS_CLASS:
        yield from _by_group(
            p for p in each(manifest, "spec", "parameters") if not p.get("namespace")
        )
    elif kind == "PersistentVolumeClaim" and not dig(manifest, "spec", "volumeName"):
        # Only a claim that has no volume yet is filled from its source.
        sources = (*each(manifest, "spec", "dataSource"), *each(manifest, "spec", "dataSourceRef"))
        yield from _by_group(source for source in sources if not source.get("namespace"))
    elif kind == SNAPSHOT:
        yield SNAPSHOT_CONTENT, {"name": content_name(manifest)}, "name"


def _by_group(holders: Iterable[Manifest]) -> Iterator[tuple[str, Manifest, str]]:
    for holder in holders:
        yield qualified(str(holder.get("kind")), holder.get("apiGroup") or ""), holder, "name"


def storage_secrets(manifest: Manifest) -> Iterator[Key]:
    """Yield the Secrets that a PersistentVolume or a StorageClass gives to its driver."""
    parameters = manifest.get("parameters") or {}
    named = [
        (name, parameters.get(field + "space"))
        for field, name in parameters.items()
        if field.lower().endswith(("secret-name", "secretname"))
    ]
    spec = manifest.get("spec") or {}
    of_claim = dig(spec, "claimRef", "namespace")
    for source in (value for value in spec.values() if isinstance(value, dict)):
        named.append((source.get("secretName"), source.get("secretNamespace") or of_claim))
        refs = (value for field, value in source.items() if field.lower().endswith("secretref"))
        named += [(ref.get("name"), ref.get("namespace") or of_claim) for ref in refs]
    return (Key.of("Secret", name, namespace) for name, namespace in named if name and namespace)


def kinds_referred_to(kind: str) -> set[str]:
    kinds = {target for target, _ in _rows_for(kind)}
    if kind in (ROLE_BINDING, CLUSTER_ROLE_BINDING):
        kinds.add(CLUSTER_ROLE)
    elif kind == SNAPSHOT:
        kinds.add(SNAPSHOT_CONTENT)
    elif kind == INGRESS_CLASS:
        kinds.update(INGRESS_PARAMETERS)
    return kinds
