"""Doing to a sandbox's etcd what an operator does on a bad day."""

import contextlib
import json
import shutil
import subprocess

from kbackup.sandbox._binaries import ETCD, installed
from kbackup.sandbox._processes import Processes, free_ports
from tests.support.kube import eventually
from tests.support.object_stores import answers


class Etcd:
    def __init__(self, kube):
        self._kube, self._sandbox = kube, kube.sandbox

    def _etcdctl(self, *arguments):
        tls = ["--cacert=ca.crt", "--cert=etcd.crt", "--key=etcd.key"]
        command = [installed([ETCD]) / "etcdctl", f"--endpoints={self._sandbox._etcd}", *tls]
        return subprocess.run(
            [*command, *arguments], cwd=self._kube.folder, env={}, capture_output=True, text=True
        )

    def save(self):
        assert self._etcdctl("snapshot", "save", "snapshot.db").returncode == 0

    def restore(self, bump_past=0, restart_api_server=True):
        """With `bump_past`, move the revision beyond that and compact, as --bump-revision does."""
        with self._replacing_data(restart_api_server) as peer:
            flags = [f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"]
            done = self._etcdctl("snapshot", "restore", "snapshot.db", "--data-dir=etcd", *flags)
            assert done.returncode == 0, done.stderr
        if bump_past:
            while (revision := self._write()) <= bump_past:
                pass
            assert self._etcdctl("compact", str(revision)).returncode == 0
        if restart_api_server:
            self.start_api_server()

    def wipe(self):
        """Leave an empty cluster with the same address and credentials."""
        with self._replacing_data(True):
            pass
        self.start_api_server()

    def start_api_server(self):
        self._sandbox._start_api_server()
        self._sandbox._wait_for("/api/v1/namespaces/default", "/api/v1/namespaces/kube-system")
        self._kube.pool.clear()

    @contextlib.contextmanager
    def _replacing_data(self, stop_api_server):
        if stop_api_server:
            self._sandbox._processes.stop("kube-apiserver")
        self._sandbox._processes.stop("etcd")
        shutil.rmtree(self._kube.folder / "etcd")
        peer = f"https://127.0.0.1:{free_ports(1)[0]}"
        yield peer
        self._sandbox._start_etcd(peer)
        eventually(lambda: self._etcdctl("endpoint", "health").returncode == 0)

    def _write(self):
        return json.loads(self._etcdctl("put", "/bump", "1", "-w", "json").stdout)["header"][
            "revision"
        ]


@contextlib.contextmanager
def external_etcd():
    processes, (port, peer) = Processes(), free_ports(2)
    url, peer_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer}"
    command = [
        str(installed([ETCD]) / "etcd"),
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peer_url}",
        "--unsafe-no-fsync",
    ]
    with contextlib.closing(processes):
        processes.start("etcd", command)
        eventually(lambda: answers(f"{url}/health"))
        yield url
