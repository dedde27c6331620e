"""Starting and stopping etcd, kube-apiserver and kube-controller-manager."""

import base64
import json
import secrets
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from kbackup._base.arguments import checked
from kbackup._base.errors import ClusterError, Error
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import poll
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.progress import Meter
from kbackup.sandbox._binaries import control_plane, has_insecure_port
from kbackup.sandbox._processes import Processes, free_ports

_START_SECONDS = 120
_PORT_TAKEN = Budget(3, first_wait=0)


def _budget_for(error: Exception) -> Budget | None:
    return _PORT_TAKEN if "address already in use" in str(error) else None


class Sandbox:
    """A control plane with random credentials, gone when the `with` block or the process ends.

    It has no nodes, so Pods stay Pending. `version` is a Kubernetes release; the nearest that can
    be had is used. `etcd` is the URL of an etcd to use instead of a new one. The extra flags come
    last, and so override the sandbox's own.
    """

    _etcd_flags: tuple[str, ...] = ()

    @checked
    def __init__(
        self,
        version: str | None = None,
        *,
        controllers: bool = True,
        etcd: str | None = None,
        api_server_flags: Iterable[str] = (),
        controller_flags: Iterable[str] = (),
        progress: ProgressOption = None,
    ) -> None:
        self._wanted_version = version
        self._controllers = controllers
        self._external_etcd = etcd
        self._api_server_flags = list(api_server_flags)
        self._controller_flags = list(controller_flags)
        self._progress = progress
        self._started: Processes | None = None

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig, for kubectl and other tools."""
        return self._processes.folder / "kubeconfig"

    @property
    def cluster(self) -> Cluster:
        return Cluster(self.kubeconfig)

    def start(self) -> Self:
        with reporting(self._progress) as report, Meter(report, "sandbox") as meter:
            self._programs = control_plane(self._wanted_version, self._controllers, meter)
            meter.advance(0, "starting etcd and the API server")
            with_retries(self._launch_or_stop, _budget_for)
        return self

    def stop(self) -> None:
        if self._started:
            self._started = None
            self._close()

    def __enter__(self) -> Self:
        return self if self._started else self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Sandbox {'at ' + self._server if self._started else 'not running'}>"

    @property
    def _processes(self) -> Processes:
        if self._started is None:
            raise Error("The sandbox is not running. Use it in a `with` block, or call start().")
        return self._started

    def _launch_or_stop(self) -> None:
        try:
            self._launch()
        except BaseException:
            self.stop()
            raise

    def _launch(self) -> None:
        from kbackup.sandbox._certificates import Authority

        self._started = Processes()
        self._close = weakref.finalize(self, self._started.close)
        self._authority = Authority(self._processes.folder)
        for name in ("server", "accounts", "etcd"):
            self._authority.issue(name)
        self._port, client_port, peer_port = free_ports(3)
        self._server = f"https://127.0.0.1:{self._port}"
        self._etcd = self._external_etcd or f"https://127.0.0.1:{client_port}"
        self._write_credentials()
        if not self._external_etcd:
            self._start_etcd(f"https://127.0.0.1:{peer_port}")
        self._start_api_server()
        self._wait_for("/api/v1/namespaces/default", "/api/v1/namespaces/kube-system")
        if self._controllers:
            self._start_controllers()
            self._wait_for("/api/v1/namespaces/default/serviceaccounts/default")

    def _write_credentials(self) -> None:
        folder, token = self._processes.folder, secrets.token_urlsafe(32)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        authority = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        cluster = {"server": self._server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config, indent=2))

    def _start_etcd(self, peer: str) -> None:
        # A drill puts real Secrets here, so other users of this machine must not get in.
        tls = ["cert-file=etcd.crt", "key-file=etcd.key", "trusted-ca-file=ca.crt"]
        self._run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            *(f"--{side}{flag}" for side in ("", "peer-") for flag in [*tls, "client-cert-auth"]),
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8589934592",
            *self._etcd_flags,
        )

    def _start_api_server(self) -> None:
        tls = ["--etcd-cafile=ca.crt", "--etcd-certfile=etcd.crt", "--etcd-keyfile=etcd.key"]
        self._run(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            *(() if self._external_etcd else tls),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            # On loopback, so that the server's own calls to Services stay on this machine.
            "--service-cluster-ip-range=127.96.0.0/16",
            *self._api_server_flags,
        )
        self._wait_for("/readyz")

    def _start_controllers(self) -> None:
        self._run(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            *(["--port=0"] if has_insecure_port(self._programs["kube-controller-manager"]) else []),
            "--leader-elect=false",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=ca.crt",
            "--flex-volume-plugin-dir=plugins",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            *self._controller_flags,
        )

    def _run(self, program: str, *flags: str) -> None:
        self._processes.start(program, [str(self._programs[program]), *flags])

    def _wait_for(self, *paths: str) -> None:
        def answers() -> bool:
            if failure := self._processes.first_failure():
                raise Error(f"The sandbox did not start: {failure}")
            try:
                transport = client_of(Cluster(self.kubeconfig, timeout=5)).transport
                return all(transport.request("GET", path) for path in paths)
            except ClusterError:
                return False

        if not poll(answers, _START_SECONDS):
            raise Error(f"The sandbox was not ready within {_START_SECONDS} seconds.")
