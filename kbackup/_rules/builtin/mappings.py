"""Following mapped namespaces, new names, storage classes and images into references."""

import re
from collections.abc import Iterator

from kbackup._kube.backends import BACKED_KINDS, service_references
from kbackup._kube.identity import (
    CLUSTER_ROLE_BINDING,
    CRD,
    ROLE_BINDING,
    STORAGE_CLASS,
)
from kbackup._kube.manifests import encode
from kbackup._kube.references import CONTAINER_LISTS, POD_SPEC_PATHS, REFERRING_KINDS, references
from kbackup.rules import Manifest, RestoreContext, controller_of, dig, each, rule

_NAME_LABEL = "kubernetes.io/metadata.name"
_MAY_SELECT_NAMESPACES = re.compile(b"namespaceSelector|topologyKey")


@rule(ROLE_BINDING, CLUSTER_ROLE_BINDING, stage="rewrite")
def map_subjects(binding: Manifest, restore: RestoreContext) -> None:
    """Map a binding's subjects, so that the original's accounts get no rights in the copy."""
    for subject in each(binding, "subjects"):
        if subject.get("kind") == "ServiceAccount":
            _map_object_reference(subject, "ServiceAccount", restore)
        else:
            subject["name"] = restore.subject(subject["name"])


@rule("FlowSchema.flowcontrol.apiserver.k8s.io", stage="rewrite")
def map_flow_subjects(schema: Manifest, restore: RestoreContext) -> None:
    for account in each(schema, "spec", "rules", "subjects", "serviceAccount"):
        _map_object_reference(account, "ServiceAccount", restore)


@rule("PersistentVolume", stage="rewrite")
def map_claim_and_secrets(volume: Manifest, restore: RestoreContext) -> None:
    for claim in each(volume, "spec", "claimRef"):
        _map_object_reference(claim, "PersistentVolumeClaim", restore)
    for source in each(list(volume.get("spec", {}).values())):
        for field, secret in source.items():
            if field.lower().endswith("secretref"):
                _map_object_reference(secret, "Secret", restore)


@rule(*BACKED_KINDS, stage="rewrite")
def map_backend_services(manifest: Manifest, restore: RestoreContext) -> None:
    for service in service_references(manifest):
        _map_object_reference(service, "Service", restore)


@rule("*PolicyBinding.admissionregistration.k8s.io", stage="rewrite")
def map_policy_parameters(binding: Manifest, restore: RestoreContext) -> None:
    for parameters in each(binding, "spec", "paramRef"):
        if parameters.get("namespace"):
            parameters["namespace"] = restore.namespace(parameters["namespace"])


@rule("Secret", stage="rewrite")
def map_token_account(secret: Manifest, restore: RestoreContext) -> None:
    field = "kubernetes.io/service-account.name"
    if account := dig(secret, "metadata", "annotations", field):
        secret["metadata"]["annotations"][field] = restore.name("ServiceAccount", account)


@rule("Namespace", stage="rewrite")
def map_name_label(namespace: Manifest, _: RestoreContext) -> None:
    if dig(namespace, "metadata", "labels", _NAME_LABEL):
        namespace["metadata"]["labels"][_NAME_LABEL] = namespace["metadata"]["name"]


@rule("*", stage="rewrite")
def map_namespace_selectors(manifest: Manifest, restore: RestoreContext) -> None:
    """Map the namespaces that selectors and affinity terms name.

    The fields have the same names in NetworkPolicies, webhooks, affinities and most CRDs.
    """
    if not restore.options.namespace_map or restore.source.qualified_kind == CRD:
        return
    if not _MAY_SELECT_NAMESPACES.search(encode(manifest)):  # Far quicker than the walk.
        return
    contents = [value for name, value in manifest.items() if name not in ("metadata", "status")]
    for node in _mappings(contents):
        if "topologyKey" in node:
            _map_all(node.get("namespaces"), restore)
        for selector in each(node, "namespaceSelector"):
            if name := dig(selector, "matchLabels", _NAME_LABEL):
                selector["matchLabels"][_NAME_LABEL] = restore.namespace(name)
            for expression in each(selector, "matchExpressions"):
                if expression.get("key") == _NAME_LABEL:
                    _map_all(expression.get("values"), restore)
            _map_all(selector.get("matchNames"), restore)


@rule(*REFERRING_KINDS, stage="rewrite")
def map_names_and_classes(manifest: Manifest, restore: RestoreContext) -> None:
    classes = restore.options.storage_class_map
    if not (classes or restore.options.rename):
        return
    for target, holder, field in references(restore.source.qualified_kind, manifest):
        if target.qualified_kind == STORAGE_CLASS and target.name in classes:
            holder[field] = classes[target.name]
            restore.note(f"storage class {target.name} becomes {holder[field]}")
            warn_of_its_release(manifest, "storage class", restore)
        else:
            holder[field] = restore.name(target.qualified_kind, target.name)


@rule(*POD_SPEC_PATHS, stage="rewrite")
def map_images(manifest: Manifest, restore: RestoreContext) -> None:
    """Replace the prefixes of container images.

    Old revisions are mapped too, or the controller would not recognise its current revision.
    """
    images = restore.options.image_map
    if not images:
        return
    path = POD_SPEC_PATHS[restore.source.qualified_kind]
    for field in CONTAINER_LISTS:
        for container in each(manifest, *path, field):
            image = container.get("image", "")
            if prefix := max(filter(image.startswith, images), key=len, default=None):
                container["image"] = images[prefix] + image.removeprefix(prefix)
                restore.note(f"image {image} becomes {container['image']}")
                warn_of_its_release(manifest, "image", restore)


def warn_of_its_release(manifest: Manifest, what: str, restore: RestoreContext) -> None:
    """Warn that Helm would take a mapping back, if the object is part of a release."""
    release = dig(manifest, "metadata", "annotations", "meta.helm.sh/release-name")
    if release and not controller_of(manifest):  # A ReplicaSet has its Deployment's annotations.
        restore.warn(
            f"its Helm release still has the old {what}, so set the new one when upgrading"
        )


def _map_object_reference(reference: Manifest, kind: str, restore: RestoreContext) -> None:
    namespace = reference.get("namespace")
    if reference.get("name"):
        reference["name"] = restore.name(kind, reference["name"], namespace)
    if namespace:
        reference["namespace"] = restore.namespace(namespace)


def _map_all(names: object, restore: RestoreContext) -> None:
    if isinstance(names, list):
        names[:] = [restore.namespace(name) if isinstance(name, str) else name for name in names]


def _mappings(value: object) -> Iterator[Manifest]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _mappings(child)
