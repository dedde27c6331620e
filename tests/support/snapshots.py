"""The CSI snapshot CRDs with their validation, and a stand-in for their controller and driver."""

import contextlib
import secrets
import threading

from tests.support import make
from tests.support.kube import Refused
from tests.support.volumes import volume_for

GROUP = "snapshot.storage.k8s.io"
DRIVER = "disk.example.com"
SNAPSHOT, CONTENT, CLASS = (f"VolumeSnapshot{end}.{GROUP}" for end in ("", "Content", "Class"))

_TEXT = {"type": "string"}
_POLICY = {"type": "string", "enum": ["Delete", "Retain"]}


def _object(required=(), rules=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"x-kubernetes-validations": list(rules)}


def _one_fixed_choice(first, second):
    rules = [{"rule": f"has(self.{first}) != has(self.{second})", "message": "set exactly one"}]
    fields = {}
    for name in (first, second):
        stays = f"!has(oldSelf.{name}) || has(self.{name})"
        rules.append({"rule": stays, "message": f"{name} is required once set"})
        fixed = {"rule": "self == oldSelf", "message": f"{name} is immutable"}
        fields[name] = _TEXT | {"x-kubernetes-validations": [fixed]}
    return _object(rules=rules, **fields)


def _definition(kind, schema, **more):
    manifest = make.definition(kind, GROUP, schema=schema, **more)
    manifest["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return manifest


DEFINITIONS = (
    _definition(
        "VolumeSnapshot",
        _object(
            ["spec"],
            spec=_object(
                ["source"],
                source=_one_fixed_choice("persistentVolumeClaimName", "volumeSnapshotContentName"),
                volumeSnapshotClassName=_TEXT,
            ),
            status=_object(
                boundVolumeSnapshotContentName=_TEXT,
                creationTime=_TEXT,
                error=_object(message=_TEXT),
                readyToUse={"type": "boolean"},
                restoreSize=_TEXT,
            ),
        ),
        status=True,
    ),
    _definition(
        "VolumeSnapshotContent",
        _object(
            ["spec"],
            spec=_object(
                ["deletionPolicy", "driver", "source", "volumeSnapshotRef"],
                deletionPolicy=_POLICY,
                driver=_TEXT,
                source=_one_fixed_choice("volumeHandle", "snapshotHandle"),
                sourceVolumeMode=_TEXT,
                volumeSnapshotClassName=_TEXT,
                volumeSnapshotRef=_object(
                    ["name", "namespace"],
                    **dict.fromkeys(
                        ("apiVersion", "kind", "name", "namespace", "uid", "resourceVersion"), _TEXT
                    ),
                ),
            ),
            status=_object(snapshotHandle=_TEXT, readyToUse={"type": "boolean"}),
        ),
        status=True,
        scope="Cluster",
    ),
    _definition(
        "VolumeSnapshotClass",
        _object(["deletionPolicy", "driver"], deletionPolicy=_POLICY, driver=_TEXT),
        scope="Cluster",
        plural="volumesnapshotclasses",
    ),
)


def snapshot(name, class_name=None, **rest):
    spec = {"source": {"persistentVolumeClaimName": "data"}, "volumeSnapshotClassName": class_name}
    return make.any(f"{GROUP}/v1", "VolumeSnapshot", name, spec=spec, **rest)


def snapshot_class(name, driver=DRIVER, **rest):
    fields = {"driver": driver, "deletionPolicy": "Delete", **rest}
    return make.any(f"{GROUP}/v1", "VolumeSnapshotClass", name, **fields)


class Snapshotter:
    """Binds and takes snapshots under the conditions that the external snapshotter has."""

    def __init__(self, kube):
        self.kube = kube
        self.taken = []
        """The handles of the snapshots that the driver was asked to take."""
        self._lock, self._stop = threading.Lock(), threading.Event()

    @contextlib.contextmanager
    def running(self):
        self.kube.define(*DEFINITIONS)
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            thread.join()
            self.kube.remove(*DEFINITIONS)

    def handle_of(self, namespace, name):
        """Settle, and return the handle that a VolumeSnapshot is bound to, if any."""
        for _ in range(3):
            self._sync()
        status = self.kube.get(SNAPSHOT, namespace, name).get("status")
        content = status and self.kube.get(CONTENT, None, status["boundVolumeSnapshotContentName"])
        return content and content["status"]["snapshotHandle"]

    def _run(self):
        while not self._stop.wait(0.2):
            self._sync()

    def _sync(self):
        with self._lock, contextlib.suppress(Refused):
            for content in self.kube.list(CONTENT):
                if "status" not in content:
                    self._take(content)
            for each in self.kube.list(SNAPSHOT):
                if "status" not in each:
                    self._bind(each)

    def _take(self, content):
        handle = content["spec"]["source"].get("snapshotHandle")
        if handle is None:
            handle = f"snap-{secrets.token_hex(4)}"
            self.taken.append(handle)
        name = content["metadata"]["name"]
        self.kube.set_status(CONTENT, None, name, snapshotHandle=handle, readyToUse=True)

    def _bind(self, snapshot):
        own = {field: snapshot["metadata"][field] for field in ("name", "namespace", "uid")}
        named = snapshot["spec"]["source"].get("volumeSnapshotContentName")
        name = named or f"snapcontent-{own['uid']}"
        content = self.kube.get(CONTENT, None, name)
        if content is None and not named:
            spec = {
                "deletionPolicy": "Delete",
                "driver": DRIVER,
                "source": {"volumeHandle": "disk"},
                "volumeSnapshotClassName": snapshot["spec"].get("volumeSnapshotClassName"),
                "volumeSnapshotRef": own | {"kind": "VolumeSnapshot", "resourceVersion": "1"},
            }
            self.kube.create(
                None, make.any(f"{GROUP}/v1", "VolumeSnapshotContent", name, spec=spec)
            )
        if content is None or "status" not in content:
            return
        reference = content["spec"]["volumeSnapshotRef"]
        if bool(named) != ("snapshotHandle" in content["spec"]["source"]):
            return
        if any(reference.get(field, value) != value for field, value in own.items()):
            return
        self.kube.patch(CONTENT, None, name, {"spec": {"volumeSnapshotRef": own}})
        bound = {"boundVolumeSnapshotContentName": name, "readyToUse": True, "restoreSize": "2Gi"}
        self.kube.set_status(SNAPSHOT, own["namespace"], own["name"], **bound)


class Driver(Snapshotter):
    """Also deletes snapshots, and provisions the claims of the class `csi` from them.

    A claim of the class `csi-late` must have a node first.
    """

    def __init__(self, kube):
        super().__init__(kube)
        self.error = ""
        """If set, no snapshot is taken."""
        self.made_from = {}
        """The handle that each claim's volume was made from, by namespace and name."""

    def _sync(self):
        super()._sync()
        with self._lock, contextlib.suppress(Refused):
            self._delete()
            for claim in self.kube.list("PersistentVolumeClaim"):
                name, marks = claim["spec"].get("storageClassName"), claim["metadata"]
                has_node = "volume.kubernetes.io/selected-node" in marks.get("annotations", ())
                if name == "csi" or (name == "csi-late" and has_node):
                    self._provision(claim)

    def _take(self, content):
        self.kube.patch(CONTENT, None, content["metadata"]["name"], _finalizers(["example.com/x"]))
        handle = content["spec"]["source"].get("snapshotHandle")
        if handle is None or handle in self.taken:
            super()._take(content)

    def _bind(self, snapshot):
        where = snapshot["metadata"]["namespace"], snapshot["metadata"]["name"]
        if self.error:
            self.kube.set_status(SNAPSHOT, *where, error={"message": self.error})
        else:
            super()._bind(snapshot)

    def _delete(self):
        contents = self.kube.list(CONTENT)
        alive = {each["metadata"]["uid"] for each in self.kube.list(SNAPSHOT)}
        for content in contents:
            name, spec = content["metadata"]["name"], content["spec"]
            destroys, its = spec["deletionPolicy"] == "Delete", spec["volumeSnapshotRef"].get("uid")
            if "deletionTimestamp" in content["metadata"]:
                if destroys and (handle := content["status"]["snapshotHandle"]) in self.taken:
                    self.taken.remove(handle)
                self.kube.patch(CONTENT, None, name, _finalizers(None))
            elif destroys and its and its not in alive:
                self.kube.delete(CONTENT, None, name, wait=False)

    def _provision(self, claim):
        place = claim["metadata"]["namespace"], claim["metadata"]["name"]
        if claim["spec"].get("volumeName"):
            return
        self.made_from[place] = None
        if source := claim["spec"].get("dataSource"):
            found = self.kube.get(SNAPSHOT, place[0], source["name"]) or {}
            if not (name := found.get("status", {}).get("boundVolumeSnapshotContentName")):
                return
            self.made_from[place] = self.kube.get(CONTENT, None, name)["status"]["snapshotHandle"]
        with contextlib.suppress(Refused):
            self.kube.create(None, volume_for(claim))


def _finalizers(names):
    return {"metadata": {"finalizers": names}}
