"""What an object needs of its cluster in order to work."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from kbackup._kube.backends import backends_of
from kbackup._kube.finalizers import foreign_finalizers
from kbackup._kube.identity import CRD, STORAGE_CLASS
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.selectors import Requirement, Selector

Sort = Literal[
    "storage class",
    "provisioner",
    "volume driver",
    "driver",
    "ingress class",
    "ingress controller",
    "runtime class",
    "priority class",
    "balancer class",
    "address",
    "node",
    "conversion",
    "finalizer",
    "metrics",
]

_OPERATORS = {
    "In": "in",
    "NotIn": "notin",
    "Exists": "exists",
    "DoesNotExist": "absent",
    "Gt": ">",
    "Lt": "<",
}
OLD_INGRESS_CLASS = "kubernetes.io/ingress.class"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
# The CSI drivers that now serve the volumes which Kubernetes once attached itself.
_MIGRATED = {
    "awsElasticBlockStore": "ebs.csi.aws.com",
    "gcePersistentDisk": "pd.csi.storage.gke.io",
    "azureDisk": "disk.csi.azure.com",
    "azureFile": "file.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "vsphereVolume": "csi.vsphere.vmware.com",
}
_IN_TREE = "aws-ebs gce-pd azure-disk azure-file cinder vsphere-volume".split()
_PROVISIONERS = {
    f"kubernetes.io/{name}": driver
    for name, driver in zip(_IN_TREE, _MIGRATED.values(), strict=True)
}


class Prerequisite(NamedTuple):
    """One thing that the target must have. Many objects share one."""

    sort: Sort
    name: str
    nodes: tuple[Selector, ...] = ()
    """For "node", the selectors of which a node must match one."""


def prerequisites_of(kind: str, manifest: Manifest, status: Manifest | None) -> list[Prerequisite]:
    """Return what an object needs. `status` is the one that it was saved with."""
    found = [Prerequisite("finalizer", name) for name in foreign_finalizers(manifest)]
    if kind in POD_SPEC_PATHS:
        found += _of_workload(kind, manifest, status)
    elif kind in _BY_KIND:
        found += _BY_KIND[kind](manifest, status)
    return list(dict.fromkeys(found)) if len(found) > 1 else found


def driver_of(storage_class: Manifest) -> str:
    """Return the driver or provisioner that makes a class's volumes, or "" if people do."""
    name = storage_class.get("provisioner") or ""
    return "" if name == "kubernetes.io/no-provisioner" else _PROVISIONERS.get(name, name)


def _of_workload(kind: str, workload: Manifest, status: Manifest | None) -> Iterator[Prerequisite]:
    pod = dig(workload, *POD_SPEC_PATHS[kind]) or {}
    yield from _named("runtime class", pod.get("runtimeClassName"))
    yield from _named("priority class", pod.get("priorityClassName"))
    for volume in pod.get("volumes") or ():
        yield from _named("driver", dig(volume, "csi", "driver"))
        for claim in each(volume, "ephemeral", "volumeClaimTemplate"):
            yield from _of_claim(claim, None)
    for claim in each(workload, "spec", "volumeClaimTemplates"):
        yield from _of_claim(claim, None)
    if dig(status, "desiredNumberScheduled") != 0:  # Such a DaemonSet had no node before either.
        terms = dig(
            pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"
        )
        yield from _of_node(pod.get("nodeSelector") or {}, terms)


def _of_node(labels: dict[str, str], affinity: Manifest | None) -> Iterator[Prerequisite]:
    if not (labels or affinity):
        return
    common = Selector.from_manifest({"matchLabels": labels}).requirements
    terms = [
        tuple(
            Requirement(
                e.get("key", ""),
                _OPERATORS.get(e.get("operator", ""), "in"),
                (*(e.get("values") or ()),),
            )
            for e in each(term, "matchExpressions")
        )
        for term in each(affinity, "nodeSelectorTerms")
    ]
    selectors = tuple(Selector((*common, *term)) for term in terms or [()])
    yield Prerequisite("node", " or ".join(map(str, selectors)), selectors)


def _of_claim(claim: Manifest, _: Manifest | None) -> Iterator[Prerequisite]:
    name = dig(claim, "metadata", "annotations", _OLD_CLASS) or dig(
        claim, "spec", "storageClassName"
    )
    # An empty name asks for no class. Here it stands for the default, which no name asks for.
    if name != "" and not dig(claim, "spec", "volumeName"):
        yield Prerequisite("storage class", name or "")


def _of_volume(volume: Manifest, _: Manifest | None) -> Iterator[Prerequisite]:
    spec = volume.get("spec") or {}
    migrated = (driver for field, driver in _MIGRATED.items() if field in spec)
    yield from _named("volume driver", dig(spec, "csi", "driver") or next(migrated, None))
    yield from _of_node({}, dig(spec, "nodeAffinity", "required"))


def _of_service(service: Manifest, status: Manifest | None) -> Iterator[Prerequisite]:
    if dig(service, "spec", "type") == "LoadBalancer":
        yield from _named("balancer class", dig(service, "spec", "loadBalancerClass"))
        points = each(status, "loadBalancer", "ingress")
        addresses = [each.get("hostname") or each.get("ip") or "" for each in points]
        if dig(service, "spec", "loadBalancerIP") not in addresses:
            yield from _named("address", ", ".join(addresses))


def _of_ingress(ingress: Manifest, _: Manifest | None) -> list[Prerequisite]:
    return _named("ingress class", dig(ingress, "spec", "ingressClassName")) or _named(
        "ingress controller", dig(ingress, "metadata", "annotations", OLD_INGRESS_CLASS)
    )


def _of_autoscaler(autoscaler: Manifest, _: Manifest | None) -> Iterator[Prerequisite]:
    groups = {"Pods": "custom.", "Object": "custom.", "External": "external."}
    for metric in each(autoscaler, "spec", "metrics"):
        yield Prerequisite("metrics", f"{groups.get(metric.get('type', ''), '')}metrics.k8s.io")


def _named(sort: Sort, name: object) -> list[Prerequisite]:
    return [Prerequisite(sort, name)] if name and isinstance(name, str) else []


_BY_KIND: dict[str, Callable[[Manifest, Manifest | None], Iterable[Prerequisite]]] = {
    "PersistentVolumeClaim": _of_claim,
    "PersistentVolume": _of_volume,
    "Service": _of_service,
    "HorizontalPodAutoscaler.autoscaling": _of_autoscaler,
    STORAGE_CLASS: lambda manifest, _: _named("provisioner", manifest["metadata"]["name"]),
    "Ingress.networking.k8s.io": _of_ingress,
    CRD: lambda definition, _: [
        Prerequisite("conversion", f"{key.namespace}/{key.name}") for key in backends_of(definition)
    ],
}
