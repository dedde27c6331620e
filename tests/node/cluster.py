"""A sandbox with a scheduler and one real node, which runs in a QEMU guest."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kbackup._base.threads import poll
from kbackup.sandbox import Sandbox
from kbackup.sandbox._binaries import VERSIONS, installed
from kbackup.sandbox._processes import Processes, free_ports
from tests.node import machine, policies, provisioner
from tests.support.kube import Kube
from tests.support.object_stores import S3
from tests.support.proxy import Proxy

_BOOT_SECONDS = 600
_API_SERVER_FLAGS = ["--kubelet-preferred-address-types=Hostname"]
_CONTROLLER_FLAGS = [
    "--pvclaimbinder-sync-period=1s",
    # A slow guest must not become NotReady, or lose its Pods.
    "--node-monitor-grace-period=24h",
    "--node-startup-grace-period=24h",
    "--controllers=*,-taint-eviction-controller",
]


@dataclass
class Node:
    kube: Kube
    s3: S3
    s3_proxy: Proxy
    console: Path
    shell: machine.Shell

    # The API server reaches the kubelet by this name, through a forwarded port.
    name = "localhost"
    image = "localhost/tools:1"
    """It has restic 0.14."""
    new_image = "localhost/tools:2"
    """The same with restic 0.18."""
    postgres_image = "localhost/postgres:1"
    """The first with PostgreSQL 15, which it starts."""
    mover_endpoint = f"http://{machine.STORE}"
    faulty_endpoint = f"http://{machine.FAULTY_STORE}"
    storage_class = provisioner.WAITING_CLASS
    immediate_class = provisioner.IMMEDIATE_CLASS
    retaining_class = provisioner.RETAINING_CLASS

    def running(self, namespace, pod, seconds=240):
        """Wait until the Pod exists and all its containers run, and return it."""

        def runs():
            found = self.kube.get("Pod", namespace, pod)
            if not found or "deletionTimestamp" in found["metadata"]:
                return None
            states = [each["state"] for each in found["status"].get("containerStatuses", [])]
            return states and all("running" in state for state in states) and found

        if found := poll(runs, seconds):
            return found
        status = (self.kube.get("Pod", namespace, pod) or {}).get("status", "no such Pod")
        raise AssertionError(
            f"Pod {namespace}/{pod} did not run within {seconds} seconds: {status}\n"
            f"Its events:\n{self._events(namespace, pod)}\n{self.console_tail()}"
        )

    def exec(self, namespace, pod, *command):
        """The command's output. It must succeed."""
        return self.kube.run("kubectl", "exec", "-n", namespace, pod, "--", *command)

    def enforcing_policies(self):
        """A context in which the node enforces NetworkPolicies.

        It yields a function that waits until the latest changes hold for Pods that already run.
        """
        return policies.enforcing(self.kube, self.shell)

    def console_tail(self):
        lines = self.console.read_text(errors="replace").splitlines()
        return "\n".join(["The guest's console:", *lines[-40:]])

    def _events(self, namespace, pod):
        path = f"/api/v1/namespaces/{namespace}/events"
        events = self.kube.request("GET", path, fieldSelector=f"involvedObject.name={pod}")
        return "\n".join(f"{each['reason']}: {each['message']}" for each in events["items"])


@contextlib.contextmanager
def running_node(s3_port, image=None):
    """Yields a Ready node, whose Pods reach the S3 server on that port of loopback.

    It imports the `image` file first, if there is one.
    """
    machine.require_programs()
    programs = installed([f"kubernetes-server=={VERSIONS[-1]}"])
    guest = machine.built_guest(programs / "kubelet", installed(["restic==0.18.1"]) / "restic")
    endpoint = f"http://127.0.0.1:{s3_port}"
    with (
        Sandbox(api_server_flags=_API_SERVER_FLAGS, controller_flags=_CONTROLLER_FLAGS) as sandbox,
        contextlib.closing(Proxy(endpoint)) as proxy,
        contextlib.closing(Processes()) as processes,
        contextlib.closing(machine.Shell(processes.folder / "shell")) as shell,
    ):
        node = Node(Kube(sandbox), S3(endpoint), proxy, processes.folder / "qemu.log", shell)
        _start_guest(processes, guest, node, image)
        flags = [f"--kubeconfig={sandbox.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        processes.start("kube-scheduler", [str(programs / "kube-scheduler"), *flags])
        _wait_until_ready(processes, node)
        with provisioner.provisioning(node.kube, node.name):
            yield node


def _start_guest(processes, guest, node, image):
    urls = {
        machine.API_SERVER: node.kube.server,
        machine.STORE: node.s3.endpoint,
        machine.FAULTY_STORE: node.s3_proxy.url,
    }
    forwards = {address: urlsplit(url).port for address, url in urls.items()}
    (port,) = free_ports(1)
    command = machine.qemu_command(guest, node.kube.token, port, forwards, node.shell, image)
    # QEMU keeps the guest's writes in TMPDIR.
    processes.start("qemu", command, {"TMPDIR": str(processes.folder)})


def _wait_until_ready(processes, node):
    def takes_pods():
        failure = processes.first_failure()
        assert not failure, f"The node did not start: {failure}\n{node.console_tail()}"
        found = node.kube.get("Node", None, node.name)
        if not found or found["spec"].get("taints"):
            return False
        conditions = found["status"].get("conditions", [])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    assert poll(takes_pods, _BOOT_SECONDS), (
        f"The node was not Ready within {_BOOT_SECONDS} seconds.\n{node.console_tail()}"
    )
