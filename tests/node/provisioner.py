"""A stand-in for a provisioner such as local-path: an empty hostPath directory for each claim."""

import contextlib
import threading

from tests.node.machine import VOLUME_COUNT
from tests.support import make
from tests.support.kube import Refused

WAITING_CLASS, IMMEDIATE_CLASS, RETAINING_CLASS = "local", "local-immediate", "local-retain"

_CLASSES = {
    WAITING_CLASS: ("WaitForFirstConsumer", "Delete"),
    IMMEDIATE_CLASS: ("Immediate", "Delete"),
    RETAINING_CLASS: ("WaitForFirstConsumer", "Retain"),
}
_NAME = "example.com/host-path"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
# Kubernetes sets this once a volume is due: with WaitForFirstConsumer, after it chose a node.
_WANTED_FROM = "volume.kubernetes.io/storage-provisioner"


@contextlib.contextmanager
def provisioning(kube, node_name):
    for name, (mode, policy) in _CLASSES.items():
        fields = {"provisioner": _NAME, "volumeBindingMode": mode, "reclaimPolicy": policy}
        kube.create(None, make.any("storage.k8s.io/v1", "StorageClass", name, **fields))
    stop = threading.Event()
    thread = threading.Thread(target=_serve, args=(kube, node_name, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _serve(kube, node_name, stop):
    # The guest is built with these. None is used twice, so none needs emptying.
    directories = [f"/volumes/{number}" for number in range(VOLUME_COUNT, 0, -1)]
    while not stop.wait(0.3):
        volumes = {each["metadata"]["name"]: each for each in kube.list("PersistentVolume")}
        for claim in kube.list("PersistentVolumeClaim"):
            if not _needs_volume(claim) or _volume_name(claim) in volumes:
                continue
            if found := kube.get("StorageClass", None, claim["spec"]["storageClassName"]):
                policy = found["reclaimPolicy"]
                kube.create(None, _volume(claim, directories.pop(), node_name, policy))
        for name, volume in volumes.items():
            if _is_to_delete(volume):
                # A test may have deleted it, or changed its policy, since it was listed.
                unchanged = {"resourceVersion": volume["metadata"]["resourceVersion"]}
                with contextlib.suppress(Refused):
                    kube.delete("PersistentVolume", None, name, False, preconditions=unchanged)


def _annotation(found, name):
    return found["metadata"].get("annotations", {}).get(name)


def _needs_volume(claim):
    spec = claim["spec"]
    is_plain = spec["volumeMode"] == "Filesystem" and not spec.get("dataSourceRef")
    return _annotation(claim, _WANTED_FROM) == _NAME and is_plain and not spec.get("volumeName")


def _is_to_delete(volume):
    return (
        _annotation(volume, _PROVISIONED_BY) == _NAME
        and volume["status"].get("phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    )


def _volume_name(claim):
    return f"pvc-{claim['metadata']['uid']}"


def _volume(claim, directory, node_name, policy):
    identity = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}
    spec = {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
        "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **identity},
        "hostPath": {"path": directory, "type": "Directory"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": claim["spec"]["storageClassName"],
    }
    annotations = {_PROVISIONED_BY: _NAME}
    return make.any(
        "v1", "PersistentVolume", _volume_name(claim), annotations=annotations, spec=spec
    )
