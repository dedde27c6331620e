"""Reading what a cluster holds, and comparing two such states, with none of kbackup's code."""

import copy
import json
import time
from typing import NamedTuple

GROUP = "laws.example.com"
INTRUDER = "intruder-"
"""Begins the names of what a second client adds during a restore. No state has them."""
PART = {"part": "app"}
EXCLUDED = {"velero.io/exclude-from-backup": "true"}

_PASSIVE = "ConfigMap Secret ServiceAccount Role RoleBinding Widget Gadget NetworkPolicy".split()
_PASSIVE += "Service Ingress PodDisruptionBudget CronJob".split()
_ACTIVE = "Deployment StatefulSet DaemonSet ReplicaSet ControllerRevision Job Pod".split()
_CONTROLLERS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")

# The bookkeeping of controllers, which they write anew.
_ANNOTATIONS = (
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
)
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


class Key(NamedTuple):
    kind: str
    namespace: str | None
    name: str

    def __str__(self):
        return f"{self.kind}/{self.name}"


class Selection(NamedTuple):
    """What the filters of one seed mean."""

    namespace: str
    mode: str

    @property
    def filters(self):
        return {
            "namespace": {},
            "selector": {"selector": "part=app"},
            "kinds": {"exclude_kinds": "secrets"},
            "release": {"helm_releases": "shop"},
        }[self.mode]

    @property
    def flags(self):
        return {
            "namespace": [],
            "selector": ["--selector", "part=app"],
            "kinds": ["--exclude-kind", "secrets"],
            "release": ["--helm-release", "shop"],
        }[self.mode]

    def keys(self, state, with_volumes=False):
        """The selected objects of a state, with their workloads' history."""
        keys = {key for key, each in state.items() if self._holds(key, each)}
        for key, each in state.items():
            if key.kind == "ReplicaSet" and _controller(key, each) in keys:
                keys.add(key)
            if key.kind == "PersistentVolumeClaim" and key in keys and with_volumes:
                keys.add(Key("PersistentVolume", None, each["spec"].get("volumeName")))
        return keys & state.keys()

    def _holds(self, key, manifest):
        labels = manifest["metadata"].get("labels", {}).items()
        if key.namespace != self.namespace or EXCLUDED.items() <= labels:
            return False
        return {
            "namespace": True,
            "selector": PART.items() <= labels,
            "kinds": key.kind != "Secret",
            "release": ("app.kubernetes.io/managed-by", "Helm") in labels or is_record(key),
        }[self.mode]


def with_group(kind):
    return f"{kind}.{GROUP}" if kind in ("Widget", "Gadget") else kind


def is_record(key):
    return key.name.startswith("sh.helm.release.v1.")


def _read(kube, namespace, kinds, **query):
    return {
        Key(kind, namespace, each["metadata"]["name"]): each
        for kind in kinds
        for each in kube.list(with_group(kind), namespace, **query)
        if not each["metadata"]["name"].startswith(INTRUDER)
    }


def _active(kube, namespace):
    """The objects that controllers make or change."""
    state = _read(kube, namespace, [*_ACTIVE, "PersistentVolumeClaim"])
    return state | _read(kube, None, ["PersistentVolume"], labelSelector=f"of={namespace}")


def surroundings(kube, namespace):
    """The seed's other namespace and cluster-scoped objects, and the shared definitions."""
    state = _read(kube, f"{namespace}-other", ["ConfigMap", "Secret", "Widget"])
    state |= _read(
        kube, None, ["ClusterRole", "ClusterRoleBinding"], labelSelector=f"of={namespace}"
    )
    state[Key("Namespace", None, namespace)] = kube.get("Namespace", None, namespace)
    return state | _read(kube, None, ["CustomResourceDefinition"])


def settled(kube, namespace):
    """The application, once the controllers have nothing left to do and two readings agree."""
    deadline, passive, last = time.monotonic() + 60, None, None
    while True:
        passive = passive or _read(kube, namespace, _PASSIVE)
        state = passive | _active(kube, namespace)
        busy = [key for key in state if _is_busy(key, state)]
        if not busy and state == last:
            return state
        assert time.monotonic() < deadline, f"these never came to rest: {busy}"
        if any(_is_garbage(key, state) for key in busy):
            passive = None
        last = state
        time.sleep(0.5 if busy else 0.1)


def _is_garbage(key, state):
    owners = _owners(key, state)
    return "deletionTimestamp" in state[key]["metadata"] or any(not live for *_, live in owners)


def _is_busy(key, state):
    manifest = state[key]
    metadata, status = manifest["metadata"], manifest.get("status", {})
    if _is_garbage(key, state):
        return True
    if key.kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"):
        if status.get("observedGeneration") != metadata["generation"]:
            return True
        if key.kind in ("StatefulSet", "ReplicaSet"):
            return _lacks_pods(key, state)
    if key.kind == "PersistentVolume":
        return status["phase"] != _phase_due(manifest, state)
    if key.kind == "PersistentVolumeClaim" and _awaits_policy(key, state):
        return True
    if key.kind == "PersistentVolumeClaim" and status["phase"] == "Pending":
        volume = state.get(Key("PersistentVolume", None, manifest["spec"].get("volumeName")))
        return volume is not None and volume["spec"]["claimRef"].get("uid") == metadata["uid"]
    return False


def _lacks_pods(key, state):
    """A StatefulSet makes a Pod's claims before the Pod, so this waits for those too."""
    wanted = state[key]["spec"]["replicas"]
    if key.kind == "StatefulSet":
        return any(Key("Pod", key.namespace, f"{key.name}-{n}") not in state for n in range(wanted))
    return state[key]["status"]["replicas"] != wanted


def _awaits_policy(claim, state):
    """A StatefulSet owns the claims of its Pods exactly if they are to be deleted with it."""
    pod = Key("Pod", claim.namespace, claim.name.removeprefix("data-"))
    workload = state.get(_controller(pod, state[pod])) if pod in state else None
    if not (workload and workload["spec"].get("volumeClaimTemplates")):
        return False
    policy = workload["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"]
    return (policy == "Delete") != bool(_controller(claim, state[claim]))


def _phase_due(volume, state):
    wanted = volume["spec"].get("claimRef")
    claim = wanted and state.get(Key("PersistentVolumeClaim", wanted["namespace"], wanted["name"]))
    if wanted and "uid" in wanted:
        if claim and claim["metadata"]["uid"] == wanted["uid"]:
            return "Bound"
        # Nothing here can delete a disk.
        return "Failed" if volume["status"]["phase"] == "Failed" else "Released"
    if claim and claim["spec"].get("volumeName") == volume["metadata"]["name"]:
        return "Bound"
    return "Available"


def _owners(key, state):
    """Each owner by name, and whether the reference has that object's UID."""
    found = []
    for each in state[key]["metadata"].get("ownerReferences", []):
        owner = state.get(Key(each["kind"], key.namespace, each["name"]))
        is_live = owner is not None and owner["metadata"]["uid"] == each["uid"]
        flags = each.get("controller", False), each.get("blockOwnerDeletion", False)
        found.append((each["kind"], each["name"], *flags, is_live))
    return sorted(found)


def _controller(key, manifest):
    for each in manifest["metadata"].get("ownerReferences", []):
        if each.get("controller") and each["kind"] in _CONTROLLERS:
            return Key(each["kind"], key.namespace, each["name"])
    return None


def is_generated(key, state):
    """Whether a workload's controller made this Pod or this piece of history, and still has it."""
    made_by = {
        "Pod": ("ReplicaSet", "StatefulSet", "DaemonSet", "Job"),
        "ReplicaSet": ("Deployment",),
        "ControllerRevision": ("StatefulSet", "DaemonSet"),
    }
    controller = _controller(key, state[key])
    return controller is not None and controller.kind in made_by.get(key.kind, ())


def contents(key, state):
    """An object without what the cluster assigns."""
    manifest = copy.deepcopy(state[key])
    metadata, status = manifest["metadata"], manifest.pop("status", {})
    for name in ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"):
        metadata.pop(name, None)
    metadata["ownerReferences"] = _owners(key, state)
    metadata["annotations"] = {
        name: value
        for name, value in metadata.get("annotations", {}).items()
        if not name.startswith(_ANNOTATIONS)
    }
    spec = manifest.get("spec", {})
    if key.kind == "Service":
        _drop_assigned(spec)
    if key.kind == "Job":
        del spec["selector"]
        for name in _JOB_LABELS:
            spec["template"]["metadata"]["labels"].pop(name, None)
    if key.kind in ("PersistentVolume", "PersistentVolumeClaim"):
        manifest["bound"] = status["phase"] == "Bound"
    if "claimRef" in spec:
        spec["claimRef"] = spec["claimRef"]["namespace"], spec["claimRef"]["name"]
    if is_generated(key, state):
        # A rollback scales and renumbers the history.
        spec.pop("replicas", None)
        manifest.pop("revision", None)
        del metadata["annotations"]
    return manifest


def _drop_assigned(spec):
    """Only the lowest addresses and ports are ever chosen, and those are never assigned."""
    address = spec.get("clusterIP", "None")
    if address != "None" and not address.startswith("127.96.0."):
        spec["clusterIP"] = spec["clusterIPs"] = "assigned"
    for port in spec.get("ports", []):
        if port.get("nodePort", 0) >= 20128:
            port["nodePort"] = "assigned"
    if "healthCheckNodePort" in spec:
        spec["healthCheckNodePort"] = "assigned"


def _paths(wanted, found, path=""):
    if isinstance(wanted, dict) and isinstance(found, dict):
        for name in sorted(wanted.keys() | found.keys()):
            yield from _paths(wanted.get(name), found.get(name), f"{path}.{name}")
    elif wanted != found:
        yield f"{path}: {wanted!r:.200} became {found!r:.200}"


class Difference(NamedTuple):
    key: Key
    change: str
    fields: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.key} is {self.change} {'; '.join(self.fields)}"


def differences(wanted, found, keys):
    """How the objects with these keys differ. Controllers may add history, and swap their Pods."""
    for key in sorted(keys, key=str):
        if key not in wanted:
            if key in found and not is_generated(key, found):
                is_controlled = any(controls for _, _, controls, *_ in _owners(key, found))
                yield Difference(key, "extra, controlled" if is_controlled else "extra")
        elif key.kind == "Pod" and is_generated(key, wanted):
            if key in found and not is_generated(key, found):
                yield Difference(key, "orphaned")
        elif key not in found:
            yield Difference(key, "missing")
        elif fields := tuple(_paths(contents(key, wanted), contents(key, found))):
            yield Difference(key, "changed", fields)


def lost(before, after, saved):
    """The objects that are gone, are not among `saved` as they were, and that nothing remakes."""
    uids = {each["metadata"]["uid"] for each in after.values()}
    kept = {(each["metadata"]["uid"], *_payload(each)) for each in saved}
    for key, manifest in before.items():
        uid = manifest["metadata"]["uid"]
        if not (uid in uids or (uid, *_payload(manifest)) in kept or _is_remade(key, before)):
            yield key


def _payload(manifest):
    parts = (manifest.get(name) for name in ("data", "spec", "rules", "subjects"))
    return [json.dumps(part, sort_keys=True) for part in parts]


def _is_remade(key, state):
    """Whether a controller made it. It may be an orphan, which a restored workload adopts."""
    metadata = state[key]["metadata"]
    is_hashed = any(name.endswith("hash") for name in metadata.get("labels", {}))
    return is_generated(key, state) or "generateName" in metadata or is_hashed


def disturbed(before, after, keys):
    """Any write at all to these objects, except where a controller or an owner's UID is in play."""
    yield from differences(before, after, keys)
    for key in keys & before.keys() & after.keys():
        old, new = before[key]["metadata"], after[key]["metadata"]
        is_inert = "status" not in before[key] and "ownerReferences" not in old
        for name in ("uid", "generation", *(["resourceVersion"] if is_inert else [])):
            if old.get(name) != new.get(name) and not is_generated(key, before):
                yield Difference(key, "written to", (name,))
