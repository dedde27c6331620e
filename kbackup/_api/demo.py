"""The whole job, from a backup to a checked restore and a rescue, on a throwaway control plane."""

import logging
from typing import Any

from kbackup._api.backup import backup
from kbackup._api.plans import Report
from kbackup._api.rescue import rescue
from kbackup._api.restore import plan, restore
from kbackup._api.stored_backup import Backup
from kbackup._base.errors import Error
from kbackup._base.text import some_of
from kbackup._base.threads import poll
from kbackup._cluster.client import Client
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._cluster.discovery import discover
from kbackup._display.progress import ProgressOption
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig
from kbackup._restore.apply.writer import Writer, WriteRequest
from kbackup.sandbox import Sandbox
from kbackup.stores import MemoryStore

log = logging.getLogger("kbackup")

_PATIENCE_SECONDS = 90


def demonstrate(progress: ProgressOption) -> Report:
    log.info("1/8 Starting etcd, kube-apiserver and kube-controller-manager on loopback")
    with Sandbox(progress=progress) as sandbox:
        cluster, store = sandbox.cluster, MemoryStore()
        shop = _Shop(client_of(cluster))
        log.info("2/8 Creating the namespace shop, with a Deployment, a Service and a ConfigMap")
        shop.create()
        saved = backup(store, "demo", cluster=cluster, namespaces="shop", progress=progress)
        log.info("3/8 Backed up %d objects. Deleting the namespace", saved.object_count)
        shop.delete()
        log.info("4/8 Restoring it")
        _bring_back(saved, cluster, shop, progress)
        log.info("5/8 Checked: all is as it was saved, owners are linked, and Pods are made again")
        log.info("6/8 Adding a ConfigMap that no backup has, and deleting the namespace again")
        shop.add_prices()
        shop.delete()
        rescued = rescue(store, "oops", cluster=cluster, namespaces="shop", progress=progress)
        rescued.get("configmap/prices")
        log.info("7/8 Rescued %d objects from the API server's recent past", rescued.object_count)
        report = _bring_back(rescued, cluster, shop, progress)
        log.info("8/8 Checked: it is all back, the new ConfigMap too")
        # Its cluster and its store are about to go.
        return report.model_copy(update={"undo_command": None})


def _bring_back(saved: Backup, cluster: Cluster, shop: "_Shop", progress: ProgressOption) -> Report:
    report = restore(saved, cluster=cluster, progress=progress)
    shop.check()
    waves = plan(saved, cluster=cluster, existing="update", progress=False).waves
    if left := [item.key for wave in waves for item in wave]:
        raise Error(f"These did not come back as they were saved: {some_of(left)}.")
    return report


class _Shop:
    """The demo's application."""

    def __init__(self, client: Client) -> None:
        self._client, self._writer = client, Writer(client, _PATIENCE_SECONDS)
        self._catalog: Catalog = discover(client.transport)

    def create(self) -> None:
        labels = {"app": "web"}
        container = {
            "name": "web",
            "image": "nginx:1.27",
            "envFrom": [{"configMapRef": {"name": "web"}}],
        }
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        self._create("namespace", "shop")
        self._create("configmap", "web", data={"GREETING": "hello"})
        self._create("service", "web", spec={"selector": labels, "ports": [{"port": 80}]})
        self._create(
            "deployment",
            "web",
            spec={"replicas": 2, "selector": {"matchLabels": labels}, "template": template},
        )
        self._await_pods()

    def add_prices(self) -> None:
        self._create("configmap", "prices", data={"tea": "3"})

    def delete(self) -> None:
        type = self._catalog.resolve_one("namespace")
        self._writer.send(WriteRequest("delete", type, Key.of("Namespace", "shop"), {}))
        if not poll(lambda: self._client.get(type, "", "shop") is None, _PATIENCE_SECONDS):
            raise Error("The namespace did not go away.")

    def check(self) -> None:
        self._await_pods()
        owners = [
            owner["uid"]
            for each in self._all("replicasets")
            for owner in dig(each, "metadata", "ownerReferences") or ()
        ]
        if owners != [each["metadata"]["uid"] for each in self._all("deployments")]:
            raise Error("The ReplicaSet is not owned by the restored Deployment.")

    def _create(self, kind: str, name: str, **contents: Any) -> None:
        type = self._catalog.resolve_one(kind)
        metadata = {"name": name} | ({"namespace": "shop"} if type.namespaced else {})
        manifest = {
            "apiVersion": type.api_version,
            "kind": type.kind,
            "metadata": metadata,
            **contents,
        }
        self._writer.create(type, manifest, "demo")

    def _all(self, kind: str) -> list[Manifest]:
        return self._client.all(self._catalog.resolve_one(kind), "shop")

    def _await_pods(self) -> None:
        if not poll(lambda: len(self._all("pods")) == 2, _PATIENCE_SECONDS):
            raise Error("The Deployment's two Pods did not appear.")
