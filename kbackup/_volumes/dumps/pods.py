"""Which workload a Pod belongs to, which Pods stand for it, and where they keep their data."""

from collections.abc import Iterable
from typing import NamedTuple

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, controller_of, dig, each, key_of, kind_of
from kbackup._volumes.choosing import data_source_of, may_hold_data
from kbackup._volumes.users import is_active

DEPLOYMENT, STATEFUL_SET = "Deployment.apps", "StatefulSet.apps"
_REPLICA_SET = "ReplicaSet.apps"
ALIKE = (DEPLOYMENT, _REPLICA_SET, "ReplicationController")
"""The kinds whose replicas are all alike, so that one dump stands for them."""
ENDS_WITH_POD = ("emptyDir", "ephemeral")


def workload_of(pod: Manifest) -> Key:
    """Return the Deployment or other controller that made a Pod, or else the Pod."""
    key, controller = key_of(pod), controller_of(pod)
    if controller is None:
        return key
    kind, name = kind_of(controller), controller["name"]
    ending = f"-{dig(pod, 'metadata', 'labels', 'pod-template-hash')}"
    if kind == _REPLICA_SET and name.endswith(ending):
        kind, name = DEPLOYMENT, name.removesuffix(ending)
    return Key.of(kind, name, key.namespace)


def pods_by_dump(workload: Key, pods: Iterable[Manifest]) -> dict[str, Manifest]:
    """Map the name of each of a workload's dumps to its Pod: a ready one, and then the newest."""
    own = [pod for pod in pods if is_staying(pod) and workload_of(pod) == workload]
    own.sort(key=lambda pod: (is_ready(pod), is_running(pod), pod["metadata"]["creationTimestamp"]))
    is_alike = workload.qualified_kind in ALIKE
    return {workload.name if is_alike else key_of(pod).name: pod for pod in own}


def expected_dumps(workload: Manifest) -> list[str] | None:
    """Name the dumps that a workload's replicas give, or return None if its spec does not tell."""
    key, count = key_of(workload), dig(workload, "spec", "replicas")
    count = 1 if count is None else count
    if key.qualified_kind == STATEFUL_SET:
        first = dig(workload, "spec", "ordinals", "start") or 0
        return [f"{key.name}-{number}" for number in range(first, first + count)]
    if key.qualified_kind in (*ALIKE, "Pod"):
        return [key.name] if count else []
    return None


def is_staying(pod: Manifest) -> bool:
    return is_active(pod) and not pod["metadata"].get("deletionTimestamp")


def is_running(pod: Manifest) -> bool:
    return bool(dig(pod, "status", "phase") == "Running")


def is_ready(pod: Manifest) -> bool:
    conditions = each(pod, "status", "conditions")
    return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


class Storage(NamedTuple):
    """The volumes that a Pod can write to."""

    claims: tuple[str, ...]
    other_volumes: tuple[str, ...]
    """The types of the others, such as emptyDir."""

    @property
    def ends_with_pod(self) -> bool:
        """Whether there are volumes, and none of them outlasts the Pod."""
        others = self.other_volumes
        return bool(others) and not self.claims and all(each in ENDS_WITH_POD for each in others)

    @classmethod
    def of(cls, spec: Manifest | None) -> "Storage":
        claims, others = [], []
        for volume in each(spec, "volumes"):
            if claim := volume.get("persistentVolumeClaim"):
                claims += [] if claim.get("readOnly") else [claim["claimName"]]
            elif "emptyDir" in volume:
                others.append("emptyDir")
            elif (type := data_source_of(volume)) and may_hold_data(type, volume, spec):
                others.append(type)
        return cls(tuple(claims), tuple(dict.fromkeys(others)))
