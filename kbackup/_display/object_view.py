"""A table of objects like that of `kubectl get`."""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import groupby
from typing import Any

from kbackup._base.times import now, rough_duration
from kbackup._display.view import Row, View
from kbackup._kube.manifests import Manifest, dig, each, key_of


def _ready(workload: Manifest) -> str:
    wanted = dig(workload, "spec", "replicas")
    return f"{dig(workload, 'status', 'readyReplicas') or 0}/{1 if wanted is None else wanted}"


def _images(workload: Manifest) -> str:
    containers = each(workload, "spec", "template", "spec", "containers")
    return ",".join(container.get("image", "") for container in containers)


def _ports(service: Manifest) -> str:
    ports = each(service, "spec", "ports")
    return ",".join(f"{port.get('port')}/{port.get('protocol', 'TCP')}" for port in ports)


def _data(manifest: Manifest) -> int:
    return sum(len(manifest.get(field) or ()) for field in ("data", "binaryData"))


def _at(*path: str) -> Callable[[Manifest], Any]:
    return lambda manifest: dig(manifest, *path)


_WORKLOAD = {"ready": _ready, "images": _images}
_PHASE = {"status": _at("status", "phase")}
_COLUMNS: dict[str, dict[str, Callable[[Manifest], Any]]] = {
    "Deployment.apps": {**_WORKLOAD},
    "StatefulSet.apps": {**_WORKLOAD},
    "ReplicaSet.apps": {**_WORKLOAD},
    "DaemonSet.apps": {"images": _images},
    "CronJob.batch": {"schedule": _at("spec", "schedule"), "suspend": _at("spec", "suspend")},
    "Service": {
        "type": _at("spec", "type"),
        "cluster-ip": _at("spec", "clusterIP"),
        "ports": _ports,
    },
    "ConfigMap": {"data": _data},
    "Secret": {"type": _at("type"), "data": _data},
    "PersistentVolumeClaim": {**_PHASE, "volume": _at("spec", "volumeName")},
    "PersistentVolume": {**_PHASE, "claim": _at("spec", "claimRef", "name")},
    "Pod": _PHASE,
    "Namespace": _PHASE,
}


def objects_view(manifests: Iterable[Manifest]) -> View:
    view = View("", limit=None)
    for kind, of_kind in groupby(manifests, lambda manifest: key_of(manifest).qualified_kind):
        extra = _COLUMNS.get(kind, {})
        rows = [_cells(manifest, extra.values()) for manifest in of_kind]
        first = 0 if rows[0][0] else 1
        columns = ("namespace", "name", *extra, "age")[first:]
        view.add_table("", columns, [row[first:] for row in rows], Row)
    return view


def _cells(manifest: Manifest, extra: Iterable[Callable[[Manifest], Any]]) -> list[str]:
    key = key_of(manifest)
    values = (column(manifest) for column in extra)
    try:
        age = rough_duration(
            now() - datetime.fromisoformat(manifest["metadata"]["creationTimestamp"])
        )
    except (KeyError, TypeError, ValueError):
        age = "-"
    name = f"{key.qualified_kind.lower()}/{key.name}"
    return [
        key.namespace,
        name,
        *("-" if value in (None, "") else str(value) for value in values),
        age,
    ]
