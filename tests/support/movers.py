"""Running single movers, below a backup or a restore."""

import contextlib

from kbackup._base.threads import in_background
from kbackup._cluster.cluster import client_of
from kbackup._model.volumes import MoverOptions
from kbackup._volumes.files import Files
from kbackup._volumes.mover_pod import Task
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import Workload
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import eventually
from tests.support.volumes import volume_for


class Bench:
    """Movers in one namespace with no kubelet. A test looks at each Pod, and says how it ends."""

    def __init__(self, kube, ns, store):
        self.kube, self.ns, self._store = kube, ns, store
        self.told = []

    def files(self, cluster=None, **options):
        client = client_of(cluster or self.kube.cluster)
        return Files(client, open_store(self._store), MoverOptions(**options))

    def claim(self, host_path=False, volume=None, **spec):
        self.kube.create(self.ns, make.claim("data", **spec))
        self.bind(host_path, **volume or {})

    def bind(self, host_path=False, **spec):
        volume = volume_for(self.kube.get("PersistentVolumeClaim", self.ns, "data"), "Retain")
        if host_path:
            del volume["spec"]["csi"]
            spec["hostPath"] = {"path": "/mnt/data"}
        volume["spec"] |= spec
        self.kube.create(None, volume)
        named = {"spec": {"volumeName": volume["metadata"]["name"]}}
        self.kube.patch("PersistentVolumeClaim", self.ns, "data", named)

    def start(self, verb="init", files=None, name="mover", spec=None, **task):
        """Returns a way to await the user that it ran as, or its VolumeError."""
        task = Task(verb, name, self.ns, "data", Workload(spec or {}), {}, **task)
        files = files or self.files()

        def run():
            try:
                return files.run(task, "0" * 32, "password", self.told.append)[1]
            except VolumeError as error:
                return error

        return in_background(run)

    def pods(self):
        return self.kube.list("Pod", self.ns, labelSelector="kbackup.io/mover")

    def ready(self):
        """The Pod of a mover that has its Secret, and so could start."""

        def find():
            secrets = self.kube.names("Secret", self.ns)
            return next((p for p in self.pods() if _name(p) in secrets and _waits(p)), None)

        return eventually(find)

    def end(self, pod):
        self.set_state(pod, {"terminated": {"exitCode": 0}}, phase="Succeeded")

    def set_state(self, pod, state, **more):
        status = {"name": "mover", "state": state, "image": "", "imageID": "", "ready": False}
        name = pod["metadata"]["name"]
        self.kube.set_status("Pod", self.ns, name, containerStatuses=[status], **more)

    def run(self, *arguments, **more):
        """Let a mover succeed, and return its Pod."""
        result = self.start(*arguments, **more)
        self.end(pod := self.ready())
        self.user = result()
        assert isinstance(self.user, int)
        return pod

    def quota(self, **hard):
        hard = {name.replace("_", "."): amount for name, amount in hard.items()}
        self.kube.create(self.ns, make.any("v1", "ResourceQuota", "quota", spec={"hard": hard}))
        eventually(lambda: self.kube.get("ResourceQuota", self.ns, "quota")["status"].get("used"))

    def is_told(self, text):
        return any(text in each for each in list(self.told))


def _name(pod):
    return pod["metadata"]["labels"]["kbackup.io/mover-name"]


def _waits(pod):
    return pod["status"]["phase"] == "Pending"


@contextlib.contextmanager
def nodes(kube, **labels_by_name):
    made = [make.any("v1", "Node", name, labels=labels) for name, labels in labels_by_name.items()]
    with kube.having(*made):
        yield
