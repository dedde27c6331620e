"""A stand-in for a provisioner and a kubelet: a claim is a folder, and movers run as processes."""

import base64
import contextlib
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

from kbackup._volumes.local import restic_program
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import Refused, eventually

CLASS = "folders"


class Folders:
    def __init__(self, kube, root):
        self.kube, self._root = kube, root
        self.movers = []
        """Each mover's Pod and variables."""
        self._stop = threading.Event()
        self._path = os.pathsep.join([str(Path(restic_program()).parent), os.defpath])

    @contextlib.contextmanager
    def running(self):
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            thread.join()

    def claim(self, ns, name, files=None, **spec):
        """Make a bound claim that holds these files."""
        self.kube.create(ns, make.claim(name, storageClassName=CLASS, **spec))
        eventually(lambda: self._claim(ns, name)["status"]["phase"] == "Bound")
        for path, content in (files or {}).items():
            (self.folder(ns, name) / path).write_bytes(content)

    def folder(self, ns, name):
        folder = self._root / self._claim(ns, name)["metadata"]["uid"]
        folder.mkdir(exist_ok=True)
        return folder

    def files(self, ns, name):
        return {each.name: each.read_bytes() for each in self.folder(ns, name).iterdir()}

    def _claim(self, ns, name):
        return self.kube.get("PersistentVolumeClaim", ns, name)

    def _run(self):
        while not self._stop.wait(0.2):
            for claim in self.kube.list("PersistentVolumeClaim"):
                spec = claim["spec"]
                if spec.get("storageClassName") == CLASS and "volumeName" not in spec:
                    with contextlib.suppress(Refused):
                        self.kube.create(None, volume_for(claim))
            for pod in self.kube.list("Pod", labelSelector="kbackup.io/mover"):
                if pod["status"]["phase"] == "Pending":
                    with contextlib.suppress(Refused):
                        self._move(pod)

    def _move(self, pod):
        ns, (container,) = pod["metadata"]["namespace"], pod["spec"]["containers"]
        found = [self.kube.get("Secret", ns, e["secretRef"]["name"]) for e in container["envFrom"]]
        if not all(found):
            return
        variables = {k: base64.b64decode(v).decode() for s in found for k, v in s["data"].items()}
        self.movers.append((pod, variables))
        claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        # A snapshot is restored to the path that it was taken of.
        own, data, result = self.folder(ns, claim), self._root / "data", self._root / "result"
        local = {"DATA": data, "RESULT": result, "RESTIC_CACHE_DIR": self._root / "cache"}
        own.rename(data)
        done = subprocess.run(
            container["command"], env=variables | local | {"PATH": self._path}, capture_output=True
        )
        data.rename(own)
        ended = {"terminated": {"exitCode": done.returncode, "message": result.read_text()}}
        status = {"name": "mover", "state": ended, "image": "", "imageID": "", "ready": False}
        phase = "Failed" if done.returncode else "Succeeded"
        name = pod["metadata"]["name"]
        self.kube.set_status("Pod", ns, name, phase=phase, containerStatuses=[status])


def volume_for(claim, policy="Delete"):
    identity = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    same = {key: claim["spec"][key] for key in ("accessModes", "storageClassName", "volumeMode")}
    size = claim["spec"]["resources"]["requests"]
    volume = make.volume(f"pvc-{identity['uid']}", policy, claimRef=identity, capacity=size, **same)
    volume["metadata"]["annotations"] = {"pv.kubernetes.io/provisioned-by": "disk.example.com"}
    return volume


def read(store, key):
    with contextlib.closing(open_store(store).open(key)) as file:
        return file.read(1 << 24)


def restore_as_the_docs_say(s3, bucket, name, folder):
    page = (Path(__file__).parents[2] / "docs/volumes.md").read_text()
    block = re.search(r"## With restic alone.*?```console\n(.*?)```", page, re.DOTALL)[1]
    script = re.sub(r"^\$ ", "", block, flags=re.MULTILINE).replace("monday", name)
    store = f"{s3.endpoint}/{bucket}/some/prefix"
    script = script.replace("https://s3.amazonaws.com/acme/prod", store)
    record = s3.client.get_object(Bucket=bucket, Key=f"some/prefix/commits/{name}.json")
    (folder / f"{name}.json").write_bytes(record["Body"].read())
    path = [Path(restic_program()).parent, Path(sys.executable).parent, os.defpath]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, path)), "HOME": str(folder)}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True)
