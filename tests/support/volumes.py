"""A stand-in for a provisioner and a kubelet: a claim is a folder, and movers run as processes."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from kbackup._kube.manifests import dig, each
from kbackup._volumes.local import restic_program
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import Refused, eventually

CLASS = "folders"
# restic reads these last, and without any credentials would ask a cloud's metadata address.
_LAST_RESORT = {"hosts": {"s3": {"accessKey": "nobody", "secretKey": "nothing", "api": "S3v4"}}}


class Folders:
    def __init__(self, kube, root):
        self.kube, self._root = kube, root
        self.movers = []
        """Each mover's Pod and variables."""
        self.secret_in = {}
        """The contents of the last mover's own Secret, by namespace."""
        self.restic = restic_program()
        """The program that movers run."""
        self.as_pod_user = False
        """Whether movers run as their Pod's user and groups."""
        self.renews_files = True
        """Whether the files of a running mover follow its Secret."""
        self._stop = threading.Event()

    @contextlib.contextmanager
    def running(self):
        # Only its owner may enter pytest's own folder.
        with tempfile.TemporaryDirectory(prefix="kbackup-movers-") as scratch:
            self._scratch = Path(scratch)
            self._scratch.chmod(0o755)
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
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            folder.chmod(0o777)
        return folder

    def files(self, ns, name):
        return {path.name: path.read_bytes() for path in self.folder(ns, name).iterdir()}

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
        claim = next(each(pod, "spec", "volumes", "persistentVolumeClaim"), {}).get("claimName")
        if not (secrets := self._secrets(pod)):
            return
        variables = _variables(container, secrets)
        self.movers.append((pod, variables))
        self.secret_in[ns] = secrets[pod["metadata"]["labels"]["kbackup.io/mover-name"]]
        # A snapshot is restored to the path that it was taken of.
        data, own = self._scratch / "data", claim and self.folder(ns, claim)
        if own:
            own.rename(data)
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch) as home:
                code, message = self._run_container(pod, secrets, Path(home), data)
        finally:
            if own:
                data.rename(own)
        ended = {"terminated": {"exitCode": code, "message": message}}
        status = {"name": "mover", "state": ended, "image": "", "imageID": "", "ready": False}
        phase = "Failed" if code else "Succeeded"
        name = pod["metadata"]["name"]
        self.kube.set_status("Pod", ns, name, phase=phase, containerStatuses=[status])

    def _secrets(self, pod):
        """The contents of the Secrets that it mounts, or None while one is missing."""
        names = [source["secretName"] for source in each(pod, "spec", "volumes", "secret")]
        found = {
            name: self.kube.get("Secret", pod["metadata"]["namespace"], name) for name in names
        }
        if not all(found.values()):
            return None
        return {
            name: {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            for name, secret in found.items()
        }

    def _run_container(self, pod, secrets, home, data):
        (container,) = pod["spec"]["containers"]
        home.chmod(0o777)
        variables = _variables(container, secrets)
        for path in _mount(pod, secrets, home):
            at = re.compile(f"(?<![^= ]){re.escape(path)}/")
            variables = {name: at.sub(f"{home}{path}/", text) for name, text in variables.items()}
        (home / "last-resort").write_text(json.dumps(_LAST_RESORT))
        local = {
            "DATA": data,
            "RESULT": home / "result",
            "RESTIC_CACHE_DIR": home / "cache",
            "TMPDIR": home,
            "MINIO_SHARED_CREDENTIALS_FILE": home / "last-resort",
            "PATH": os.pathsep.join([self._programs(), os.defpath]),
        }
        try:
            process = subprocess.Popen(
                container["command"],
                env=variables | local,
                cwd=home,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                **(_identity(pod) if self.as_pod_user else {}),
            )
        except OSError as error:
            return 255, str(error)
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.3)
            if self.renews_files and (secrets := self._secrets(pod)):
                _mount(pod, secrets, home)
        result = local["RESULT"]
        return process.returncode, result.read_text() if result.exists() else ""

    def _programs(self):
        """A folder with the chosen restic, where any user can run it."""
        folder = self._scratch / f"bin{hash(str(self.restic))}"
        if not folder.exists():
            folder.mkdir()
            shutil.copy(self.restic, folder / "restic")
        return str(folder)


def _variables(container, secrets):
    variables = {}
    for source in each(container, "envFrom", "secretRef"):
        variables |= secrets[source["name"]]
    for variable in each(container, "env"):
        source = dig(variable, "valueFrom", "secretKeyRef")
        value = secrets[source["name"]][source["key"]] if source else variable.get("value", "")
        variables[variable["name"]] = value
    return variables


def _mount(pod, secrets, home):
    """Write the Secrets' files below `home`, and return where the Pod expects them."""
    sources = {volume["name"]: volume.get("secret") for volume in pod["spec"]["volumes"]}
    paths = []
    for mount in each(pod, "spec", "containers", "volumeMounts"):
        if source := sources[mount["name"]]:
            paths.append(mount["mountPath"])
            folder = Path(f"{home}{mount['mountPath']}")
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in secrets[source["secretName"]].items():
                (folder / ".new").write_text(text)
                (folder / ".new").replace(folder / name)
    return paths


def _identity(pod):
    spec = pod["spec"]
    context = spec["securityContext"] | spec["containers"][0].get("securityContext", {})
    groups = [*context.get("supplementalGroups", ()), *filter(None, [context.get("fsGroup")])]
    user, group = context.get("runAsUser", 0), context.get("runAsGroup", 0)
    return {"user": user, "group": group, "extra_groups": groups}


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
    page = (Path(__file__).parents[2] / "docs/reference/volumes.md").read_text()
    block = re.search(r"## With restic alone.*?```console\n(.*?)```", page, re.DOTALL)[1]
    script = re.sub(r"^\$ ", "", block, flags=re.MULTILINE).replace("monday", name)
    store = f"{s3.endpoint}/{bucket}/some/prefix"
    script = script.replace("https://s3.amazonaws.com/acme/prod", store)
    record = s3.client.get_object(Bucket=bucket, Key=f"some/prefix/commits/{name}.json")
    (folder / f"{name}.json").write_bytes(record["Body"].read())
    path = [Path(restic_program()).parent, Path(sys.executable).parent, os.defpath]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, path)), "HOME": str(folder)}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True)
