"""Workloads whose database is the file `rows`."""

import json

import kbackup
from tests.support import make
from tests.support.kube import eventually
from tests.support.volumes import CLASS

DUMP, LOAD = "kbackup.io/dump-command", "kbackup.io/load-command"
SCRATCH = [{"name": "data", "emptyDir": {}}]


def commands(dump="cat rows", load="cat >new && mv new rows"):
    given = {DUMP: dump, LOAD: load}
    return {name: json.dumps(["sh", "-c", script]) for name, script in given.items() if script}


class Databases:
    def __init__(self, pods, ns):
        self.pods, self.kube, self.ns = pods, pods.kube, ns

    def stateful_set(self, *rows, name="db", annotations=None):
        """Start a replica for each of these contents."""
        manifest = make.stateful_set(name, len(rows))
        manifest["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] = CLASS
        del manifest["spec"]["persistentVolumeClaimRetentionPolicy"]
        self.start(manifest, annotations, rows)
        eventually(lambda: all(c["status"]["phase"] == "Bound" for c in self._claims()))

    def deployment(self, *rows, name="db", annotations=None, volumes=SCRATCH):
        self.start(make.deployment(name, replicas=len(rows), volumes=volumes), annotations, rows)

    def start(self, manifest, annotations, rows):
        manifest["spec"]["template"]["metadata"]["annotations"] = annotations or commands()
        self.kube.create(self.ns, manifest)
        self.write(*rows, name=manifest["metadata"]["name"])

    def write(self, *rows, name="db", ns=None):
        for folder, content in zip(self.folders(len(rows), name, ns), rows, strict=True):
            (folder / "rows").write_bytes(content)

    def rows(self, count=1, name="db", ns=None):
        files = (folder / "rows" for folder in self.folders(count, name, ns))
        return [each.read_bytes() if each.exists() else None for each in files]

    def folders(self, count=1, name="db", ns=None):
        ns = ns or self.ns

        def running():
            found = self.kube.list("Pod", ns, labelSelector=f"app={name}")
            names = [p["metadata"]["name"] for p in found if p["status"]["phase"] == "Running"]
            return len(names) == count and [names]

        return [self.pods.folder(ns, pod) for pod in eventually(running)[0]]

    def restore(self, backup, **more):
        return kbackup.restore(backup, cluster=self.pods.cluster, allow_partial=True, **more)

    def clone(self, backup, copy="copy", **more):
        return self.restore(backup, namespace_map={self.ns: f"{self.ns}-{copy}"}, **more)

    def undo(self, store, **more):
        return kbackup.undo(store, cluster=self.pods.cluster, allow_partial=True, **more)

    def _claims(self):
        return self.kube.list("PersistentVolumeClaim", self.ns)


def add_clients(kube, ns):
    address = [{"name": "URL", "valueFrom": {"secretKeyRef": {"name": "url", "key": "password"}}}]
    service = make.service("db", selector={"app": "db"})
    web = make.deployment("web", replicas=1)
    web["spec"]["template"]["spec"]["containers"][0]["env"] = address
    kube.create(ns, service, make.secret("url", "postgres://db:5432"), web, make.deployment("docs"))


def item(result, kind, name="db"):
    (found,) = (each for each in result.items if (each.kind, each.name) == (kind, name))
    return found


def contents(backup):
    """The bytes of each dump, by its name."""
    from kbackup._api.stored_backup import opened_of

    return {each.saved.name: b"".join(each.read()) for each in opened_of(backup).at().dumps}
