"""Importing the snapshot of a real cluster, and comparing it with a backup of that cluster."""

import base64
import contextlib
import json
import random
import re
import shutil
import socket
import stat
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

import kbackup
from kbackup._importing.etcd.values import content_of
from kbackup._kube.manifests import key_of
from kbackup.sandbox import Sandbox
from kbackup.stores import open_store
from tests.support import make
from tests.support.databases import add_row, contents_of, field, kine, stored
from tests.support.etcd import Etcd
from tests.support.kube import Kube, eventually
from tests.support.offline import written

pytestmark = pytest.mark.extended

PREFIX = b"/kubernetes.io"
BETA = "admissionregistration.k8s.io/v1beta1"
PROVIDERS = {"secrets": "aescbc", "serviceaccounts": "aesgcm", "things.a.io": "secretbox"}


class Listener:
    """Counts the connections to a port on loopback."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port, self.calls = self._socket.getsockname()[1], 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while self._socket.fileno() >= 0:
            with contextlib.suppress(OSError), self._socket.accept()[0] as connection:
                self.calls += 1
                # The same failure each time, or the status of the APIService would never rest.
                connection.recv(1 << 16)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    def close(self):
        self._socket.close()


def encryption_config(path, providers=PROVIDERS, wrong=(), also=()):
    def entry(resource, provider):
        secret = random.Random(f"{provider}{provider in wrong}").randbytes(32)
        keys = [{"name": "one", "secret": base64.b64encode(secret).decode()}]
        return {"resources": [resource], "providers": [{provider: {"keys": keys}}, *also]}

    kind = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    path.write_text(json.dumps(kind | {"resources": [entry(*pair) for pair in providers.items()]}))
    return path


def fill(kube, port):
    url = {"url": f"https://127.0.0.1:{port}/"}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": url}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    kube.define(
        make.definition("Thing", "a.io", ["v1beta1", "v1"]),
        make.definition("Gadget", "b.io", ["v1beta1", "v1"], conversion=conversion),
    )
    kube.create(None, *(make.any("v1", "Namespace", name) for name in ("shop", "other")))
    kube.create(None, make.volume("disk"), make.any("v1", "Node", "node"))
    scaler = {"scaleTargetRef": {"kind": "Deployment", "name": "web", "apiVersion": "apps/v1"}}
    backend = {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}
    kube.create(
        "shop",
        make.account("default"),
        make.secret("db"),
        make.config_map("settings", {"html": "<b>é</b>"}),
        make.config_map("deleted"),
        make.config_map("opted-out", labels={"velero.io/exclude-from-backup": "true"}),
        make.deployment("web"),
        make.pod("pod"),
        make.service("web", type="NodePort"),
        make.claim("data", volumeName="disk"),
        make.role("a,b=c"),
        make.any("networking.k8s.io/v1", "Ingress", "web", spec=backend),
        make.any(
            "autoscaling/v2", "HorizontalPodAutoscaler", "a", spec=scaler | {"maxReplicas": 2}
        ),
        make.any("v1", "Event", "happened", involvedObject={"namespace": "shop"}),
    )
    kube.create_many(
        "shop",
        [
            make.any("a.io/v1", "Thing", "thing", spec={"size": 1}),
            make.any("b.io/v1beta1", "Gadget", "gadget"),
        ],
    )
    kube.create_many("other", [make.config_map(f"c{number}") for number in range(260)])
    kube.delete("ConfigMap", "shop", "deleted")
    # A server that started on these objects would put both back.
    kube.delete("ClusterRole", None, "system:heapster")
    kube.patch("ClusterRole", None, "system:kube-dns", {"rules": []})
    spec = {"policyName": "absent"}
    binding = make.any(BETA, "MutatingAdmissionPolicyBinding", "beta", spec=spec)
    kube.request("POST", f"/apis/{BETA}/mutatingadmissionpolicybindings", binding)

    kube.create("shop", make.service("out", type="ExternalName", externalName="localhost"))
    aggregated = make.api_service("c.io", "shop")
    aggregated["spec"]["service"] = {"namespace": "shop", "name": "out", "port": port}
    hook = make.webhook("kube-system", url, ["*"])
    hook["webhooks"][0]["failurePolicy"] = "Ignore"
    kube.create(None, aggregated, hook)
    eventually(lambda: "HTTP response" in str(kube.get("APIService", None, "v1.c.io")["status"]))


def objects(backup):
    return {key_of(each)[1:]: each for each in backup.objects()}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A snapshot, and backups of the same moment. The cluster itself is gone."""
    folder = tmp_path_factory.mktemp("cluster")
    config, store = encryption_config(folder / "encryption.json"), folder / "store"
    flags = [
        f"--etcd-prefix={PREFIX.decode()}",
        f"--encryption-provider-config={config}",
        f"--runtime-config={BETA}=true",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--watch-cache=false",  # Or it would ask the dead conversion webhook without end.
    ]
    with contextlib.closing(Listener()) as listener:
        with Sandbox(controllers=False, api_server_flags=flags) as sandbox:
            kube = Kube(sandbox)
            fill(kube, listener.port)
            eventually(lambda: listener.calls)
            options = {"cluster": kube.cluster, "allow_partial": True}
            whole = kbackup.backup(store, "whole", **options)
            shop = kbackup.backup(store, "shop", namespaces="shop", **options)
            Etcd(kube).save()
            taken = datetime.now(UTC)
            keys = Etcd(kube)._etcdctl("get", "", "--prefix", "--keys-only").stdout.split()
            snapshot = shutil.copy(kube.folder / "snapshot.db", folder / "snapshot.db")
        yield SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def imported(cluster, tmp_path_factory):
    scratch, seen = tmp_path_factory.mktemp("scratch"), SimpleNamespace(events=[], modes=set())

    def watch(event):
        seen.events.append(event)
        seen.modes |= {stat.S_IMODE(path.stat().st_mode) for path in scratch.iterdir()}

    content, calls = cluster.snapshot.read_bytes(), cluster.listener.calls
    kms = {"kms": {"name": "a", "endpoint": f"tcp://127.0.0.1:{cluster.listener.port}"}}
    config = encryption_config(cluster.folder / "with-kms.json", also=[kms])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(scratch))
        with pytest.raises(kbackup.PartialError, match="an aggregated API server") as partial:
            kbackup.import_backup(
                cluster.snapshot,
                cluster.store,
                "imported",
                encryption_config=config,
                progress=watch,
            )
    seen.backup, seen.left = partial.value.result, list(scratch.iterdir())
    seen.calls = cluster.listener.calls - calls
    seen.is_unchanged = cluster.snapshot.read_bytes() == content
    return seen


def counts_in(backup):
    """The numbers in the account of the keys: all of them, and then their parts."""
    account = next(text for text in backup.warnings if text.startswith("The snapshot has"))
    total, _revision, *parts = map(int, re.findall(r"\d+", account.replace(",", "")))
    return total, parts


def test_it_equals_a_backup_of_the_same_moment_field_for_field(cluster, imported):
    expected, found = objects(cluster.whole), objects(imported.backup)
    assert found == expected
    assert len(found) == cluster.whole.object_count > 400
    assert found["Secret", "shop", "db"]["data"] == make.secret("db")["data"]
    assert found["Gadget", "shop", "gadget"]["apiVersion"] == "b.io/v1beta1"
    assert ("MutatingAdmissionPolicyBinding", "", "beta") in found
    assert ("ClusterRole", "", "system:heapster") not in found
    assert [gap.type_id for gap in imported.backup.gaps] == ["*.c.io"]


def test_it_has_the_clusters_identity_and_the_snapshots_time(cluster, imported):
    backup = kbackup.open(cluster.store, "imported")
    assert backup.source.id == cluster.whole.source.id
    assert cluster.whole.source.version.startswith(f"{backup.source.version}.")
    assert timedelta(0) <= cluster.taken - backup.created < timedelta(seconds=30)
    assert backup.point_in_time


def test_every_key_is_accounted_for(cluster, imported):
    total, parts = counts_in(imported.backup)
    assert total == sum(parts) == len(cluster.keys)
    assert parts[0] == imported.backup.object_count
    assert "1 excluded by the label" in imported.backup.warnings[-2]


def test_nothing_is_called_changed_or_left_behind(imported):
    assert (imported.calls, imported.is_unchanged) == (0, True)
    assert (imported.modes, imported.left) == ({0o700}, [])


def test_each_step_shows_progress(imported):
    steps = {event.detail.partition(",")[0] for event in imported.events}
    assert {"checking the snapshot", "reading the snapshot", "loading the sandbox"} <= steps
    assert imported.events[-1].done == imported.backup.object_count


def test_a_diff_shows_additions_and_retention_spares_it(cluster, imported, store):
    kbackup.copy(imported.backup, store)
    record = {"source": cluster.whole.source, "series": cluster.whole.series}
    newer = written(store, "newer", make.config_map("new", meta={"namespace": "shop"}), **record)
    changes = kbackup.diff(imported.backup, newer, kinds="cm", names="new").items
    assert [(each.name, each.change) for each in changes] == [("new", "added")]
    kbackup.prune(store, keep_last=1)
    assert {each.name for each in kbackup.backups(store)} == {"imported", "newer"}


def test_a_restore_deletes_nothing_that_it_lacks(imported, target, store):
    kbackup.copy(imported.backup, store)
    target.new_namespace("snapshot-copy")
    target.create("snapshot-copy", make.config_map("added"))
    options = {"namespaces": "shop", "kinds": "cm", "namespace_map": {"shop": "snapshot-copy"}}
    for backup in (imported.backup, kbackup.open(store, "imported")):
        with pytest.raises(kbackup.UsageError, match="imported from an etcd snapshot"):
            kbackup.restore(backup, cluster=target.cluster, prune=True, **options)
    report = kbackup.restore(backup, cluster=target.cluster, existing="update", **options)
    assert ["--prune cannot delete it" in str(each) for each in report.added] == [True]
    assert target.get("ConfigMap", "snapshot-copy", "added")


def test_filters_select_what_they_do_in_a_backup(cluster, cli, store, tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "zip", cluster.folder, "snapshot.db")
    ran = cli("import", archive, "shop", "-n", "shop", "--encryption-config", cluster.config)
    assert ran.status == 3, ran.err
    backup = kbackup.open(store, "shop")
    assert objects(backup) == objects(cluster.shop)
    assert ("PersistentVolume", "", "disk") in objects(backup)
    assert backup.filters == cluster.shop.filters
    assert sum(counts_in(backup)[1]) == len(cluster.keys)


@pytest.mark.slow
def test_what_cannot_be_decoded_is_a_gap_and_the_rest_is_imported(cluster, tmp_path, store):
    keys = {key: value for key, (_, value) in contents_of(cluster.snapshot)[1].items()}

    def custom(api_version, kind, name):
        return json.dumps(make.any(api_version, kind, name, meta={"namespace": "shop"})).encode()

    pod = content_of(keys[PREFIX + b"/pods/shop/pod"])
    envelope = b"k8s\0" + field(1, field(1, "v1") + field(2, "Pod"))
    node = stored("v1", "Node", "", "new", field(3, field(7, field(7, "v1.99.0"))))
    inside = {
        b"/pods/shop/pod": envelope + field(2, pod + field(30, "from a newer release")),
        b"/minions/new": node,
        b"/configmaps/other/c1": stored("v1", "ConfigMap", "other", "c1", field(2, b"\x0f")),
        b"/configmaps/other/c2": b"hunter2",
        b"/configmaps/other/c3": stored("v1", "ConfigMap", "other", "c4"),
        b"/secrets/other/kms": b"k8s:enc:kms:v2:vault:hunter2",
        b"/futures/shop/f": stored("apps/v1", "Future", "shop", "f"),
        b"/b.io/gadgets/shop/old": custom("b.io/v1", "Gadget", "old"),
        b"/namespaces/broken": stored("v1", "Namespace", "", "broken", field(2, b"\x0f")),
        b"/d.io/orphans/shop/o": custom("d.io/v1", "Orphan", "o"),
    }
    keys |= {PREFIX + key: value for key, value in inside.items()}
    keys[b"/openshift.io/routes/shop/r"] = stored("route.openshift.io/v1", "Route", "shop", "r")
    keys[b"/coreos.com/network/config"] = b'{"Network": "10.0.0.0/8"}'
    with contextlib.closing(kine(tmp_path / "state.db")) as database:
        for key, value in keys.items():
            add_row(database, key, value)
    providers = {"secrets": "aescbc", "things.a.io": "secretbox"}
    config = encryption_config(tmp_path / "config", providers, wrong=["aescbc"])

    backup = kbackup.import_backup(
        tmp_path / "state.db", store, encryption_config=config, allow_partial=True
    )

    assert sorted(re.sub(r"v1\.34\.\d+", "X", str(gap)) for gap in backup.gaps) == [
        "*.c.io: an aggregated API server has these objects, so a snapshot cannot give them",
        "configmaps in other: c1, damaged, or in a version that Kubernetes X cannot read",
        "configmaps in other: c2, damaged, or in an unknown encoding",
        "configmaps in other: c3, stored under another object's key",
        "futures.apps in shop: f, of a kind that Kubernetes X does not serve",
        "gadgets.b.io in shop: old, stored as v1, which only a webhook can turn into v1beta1",
        "namespaces: broken, damaged, or in a version that Kubernetes X cannot read",
        "orphans.d.io in shop: o, of a kind that no CRD in the snapshot serves",
        "pods in shop: pod, imported without the fields that Kubernetes X does not know",
        "routes.route.openshift.io in shop: r, stored by another API server",
        "secrets in other: kms, encrypted with KMS, which only the cluster's plugin can undo",
        "secrets in shop: db, encrypted with the aescbc key 'one', which has another secret in "
        "--encryption-config",
        "serviceaccounts in shop: default, encrypted with the aesgcm key 'one', which "
        "--encryption-config lacks",
    ]
    lost = {("ConfigMap", "other", name) for name in ("c1", "c2", "c3")}
    lost |= {("Secret", "shop", "db"), ("ServiceAccount", "shop", "default")}
    assert objects(backup).keys() == objects(cluster.whole).keys() - lost | {("Node", "", "new")}
    total, parts = counts_in(backup)
    assert total == sum(parts) == len(keys)
    assert backup.source.version == "v1.99.0"
    assert any("is of Kubernetes v1.99.0, and v1.34" in text for text in backup.warnings)


def test_without_the_encryption_config_the_gap_asks_for_it(cluster, store):
    with pytest.raises(kbackup.UsageError, match="db, encrypted with aescbc; pass encryption_c"):
        kbackup.import_backup(cluster.snapshot, store, kinds="secrets", cluster_resources="none")
    assert not [path for path in Path(store).rglob("*") if path.is_file()]


def test_decrypted_secrets_go_to_a_bucket_only_on_request(cluster, minio):
    url, given = minio.url(), {"encryption_config": cluster.config, "namespaces": "shop"}
    with pytest.raises(kbackup.UsageError, match="nothing was stored"):
        kbackup.import_backup(cluster.snapshot, url, **given)
    assert list(open_store(url).list("")) == []
