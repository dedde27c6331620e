"""A plain client for setting tests up and checking them, which shares no code with kbackup's."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, urlencode

import urllib3

import kbackup
from kbackup.sandbox._binaries import installed
from tests.support import make

DEFINITION = "CustomResourceDefinition"


class Refused(Exception):
    def __init__(self, response):
        super().__init__(f"{response.status}: {response.data.decode()}")
        self.status = response.status


def eventually(check, seconds=60):
    deadline, delay = time.monotonic() + seconds, 0.02
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(delay := min(delay * 1.2, 0.2))
    return result


def tool(name):
    return installed(["kubernetes-client==1.34.3", "kubernetes-helm==4.2.0"]) / name


def common_tool(name):
    """The system's own if it has one, as in CI; otherwise conda-forge's."""
    package = {"age-keygen": "age", "ssh-keygen": "openssh"}.get(name, name)
    return Path(shutil.which(name) or installed([package]) / name)


class Kube:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.kubeconfig = sandbox.kubeconfig
        self.folder = sandbox.kubeconfig.parent
        self.config = json.loads(self.kubeconfig.read_text())
        self.server = self.config["clusters"][0]["cluster"]["server"]
        self.token = self.config["users"][0]["user"]["token"]
        self.pool = urllib3.PoolManager(ca_certs=str(self.folder / "ca.crt"), maxsize=16)
        self._types = {}

    @property
    def cluster(self):
        return kbackup.Cluster(self.kubeconfig)

    def request(self, method, path, body=None, content_type="application/json", **query):
        response = self.pool.request(
            method,
            f"{self.server}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": content_type},
            timeout=60,
            retries=False,
        )
        if response.status >= 300:
            raise Refused(response)
        return json.loads(response.data)

    def _type(self, kind):
        """`kind` is `Secret`, or `Widget.example.com` where the group matters."""
        if kind not in self._types:
            eventually(lambda: self._discover(kind))
        return self._types[kind]

    def _discover(self, kind):
        wanted_group, types = kind.partition(".")[2], {}
        groups = [
            g for g in self.request("GET", "/apis")["groups"] if wanted_group in ("", g["name"])
        ]
        for version in [*(g["preferredVersion"]["groupVersion"] for g in reversed(groups)), "v1"]:
            with contextlib.suppress(Refused):
                for resource in self.request("GET", _root(version))["resources"]:
                    if "/" not in resource["name"]:
                        found = version, resource["name"], resource["namespaced"]
                        group = version.rpartition("/")[0]
                        types[f"{resource['kind']}.{group}".rstrip(".")] = found
                        if group.endswith(".k8s.io") or "." not in group:
                            types[resource["kind"]] = found
        self._types |= types
        return kind in types

    def path(self, kind, namespace=None, name=None, version=None):
        preferred, plural, namespaced = self._type(kind)
        scope = f"/namespaces/{namespace}" if namespace and namespaced else ""
        return f"{_root(version or preferred)}{scope}/{plural}" + (
            f"/{quote(name, safe='')}" if name else ""
        )

    def _path_of(self, manifest, namespace, named=False):
        kind = f"{manifest['kind']}.{manifest['apiVersion'].rpartition('/')[0]}".rstrip(".")
        metadata = manifest["metadata"]
        name = metadata["name"] if named else None
        return self.path(kind, metadata.get("namespace", namespace), name, manifest["apiVersion"])

    def create(self, namespace, *manifests, manager="tester"):
        created = [
            self.request("POST", self._path_of(each, namespace), each, fieldManager=manager)
            for each in manifests
        ]
        return created[0] if len(created) == 1 else created

    def create_many(self, namespace, manifests):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda each: self.create(namespace, each), manifests))

    def apply(self, namespace, manifest, manager="gitops"):
        path = self._path_of(manifest, namespace, named=True)
        return self.request(
            "PATCH", path, manifest, "application/apply-patch+yaml", fieldManager=manager
        )

    def get(self, kind, namespace, name):
        try:
            return self.request("GET", self.path(kind, namespace, name))
        except Refused as refused:
            if refused.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        return self.request("GET", self.path(kind, namespace), **query)["items"] or []

    def names(self, kind, namespace=None):
        return sorted(each["metadata"]["name"] for each in self.list(kind, namespace))

    def uids(self, kind, namespace):
        return {
            each["metadata"]["name"]: each["metadata"]["uid"] for each in self.list(kind, namespace)
        }

    def patch(self, kind, namespace, name, patch, subresource="", manager="tester"):
        path = self.path(kind, namespace, name) + subresource
        return self.request(
            "PATCH", path, patch, "application/merge-patch+json", fieldManager=manager
        )

    def set_status(self, kind, namespace, name, **status):
        return self.patch(kind, namespace, name, {"status": status}, "/status", "controller")

    def delete(self, kind, namespace, name, wait=True, **options):
        self.request("DELETE", self.path(kind, namespace, name), options or None)
        if wait:
            eventually(lambda: self.get(kind, namespace, name) is None, 120)

    @contextlib.contextmanager
    def having(self, *manifests):
        """For cluster-scoped objects that would disturb other tests."""
        try:
            yield [self._create_served(each) for each in manifests]
        finally:
            self.remove(*manifests)

    def _create_served(self, manifest):
        created = self.create(None, manifest)
        if manifest["kind"] == DEFINITION:
            self.define(manifest)
        return created

    def remove(self, *manifests):
        for each in manifests:
            with contextlib.suppress(Refused):
                self.request("DELETE", self._path_of(each, None, named=True))
        # The next test's backup must not find their types half gone.
        for each in manifests:
            if each["kind"] in ("APIService", DEFINITION):
                eventually(lambda: not self.get(each["kind"], None, each["metadata"]["name"]))
                eventually(lambda: each["spec"]["group"] not in self._groups())

    def _groups(self):
        accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        headers = {"Authorization": f"Bearer {self.token}", "Accept": accept}
        found = self.pool.request("GET", f"{self.server}/apis", headers=headers).json()
        return {group["metadata"]["name"] for group in found["items"]}

    def new_namespace(self, name, **labels):
        self.create(None, make.any("v1", "Namespace", name, labels=labels))
        eventually(lambda: self.get("ServiceAccount", name, "default"))
        eventually(lambda: self.get("ConfigMap", name, "kube-root-ca.crt"))
        return name

    def define(self, *definitions):
        """Create the CRDs that are missing, and wait until each is served."""
        for each in definitions:
            if not self.get(DEFINITION, None, each["metadata"]["name"]):
                self.create(None, each)
        for each in definitions:
            kind = f"{each['spec']['names']['kind']}.{each['spec']['group']}"
            # What is remembered may be of a CRD that another test has deleted.
            eventually(lambda: self._discover(kind))
            eventually(lambda: self._serves(kind))

    def _serves(self, kind):
        try:
            return self.request("GET", self.path(kind), limit=1)
        except Refused as refused:
            return refused.status != 404

    def collect_garbage(self, namespace):
        """Wait until the garbage collector has dealt with everything that came before."""
        gone = make.any("v1", "ConfigMap", "gone", meta={"uid": str(uuid.uuid4())})
        for _ in range(2):  # Its workers run side by side, so one round may overtake another.
            self.create(namespace, make.config_map("garbage", owner=gone))
            eventually(lambda: self.get("ConfigMap", namespace, "garbage") is None)

    def observed(self, kind, namespace, name):
        """Wait until a workload's controller has seen its spec, and return it."""

        def current():
            found = self.get(kind, namespace, name)
            seen = found.get("status", {}).get("observedGeneration")
            return seen == found["metadata"]["generation"] and found

        return eventually(current)

    def run_pods(self, namespace, count):
        """Stand in for the kubelet until so many Pods are ready."""

        def all_running():
            pods = self.list("Pod", namespace)
            for pod in pods:
                if pod["status"]["phase"] == "Pending":
                    ready = [{"type": "Ready", "status": "True"}]
                    with contextlib.suppress(Refused):
                        self.set_status(
                            "Pod",
                            namespace,
                            pod["metadata"]["name"],
                            phase="Running",
                            conditions=ready,
                        )
            return len(pods) == count and all(pod["status"]["phase"] == "Running" for pod in pods)

        eventually(all_running)

    def kubeconfig_for(self, path, user, namespace=None, **cluster):
        config = json.loads(json.dumps(self.config))
        config["users"][0]["user"] = user
        config["clusters"][0]["cluster"].update(cluster)
        config["contexts"][0]["context"]["namespace"] = namespace
        path.write_text(json.dumps(config))
        return path

    def token_of(self, namespace, account):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
        path = self.path("ServiceAccount", namespace, account) + "/token"
        return self.request("POST", path, request)["status"]["token"]

    def tenant(self, path, namespace):
        """A kubeconfig with the `admin` role in one namespace, and nothing else."""
        self.create(
            namespace,
            make.binding("tenant", "ClusterRole", "admin", {"kind": "User", "name": namespace}),
        )
        eventually(lambda: self.get("ClusterRole", None, "admin").get("rules"))
        return self.kubeconfig_for(path, {"token": self.token, "as": namespace}, namespace)

    def run(self, program, *arguments, input=None, **variables):
        home = self.folder / "home"
        environment = {"PATH": os.defpath, "HOME": str(home), "KUBECONFIG": str(self.kubeconfig)}
        environment |= variables
        command = [tool(program), *map(str, arguments)]
        done = subprocess.run(command, env=environment, input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def _root(api_version):
    return f"/apis/{api_version}" if "/" in api_version else "/api/v1"
