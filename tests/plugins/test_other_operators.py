import kbackup
from kbackup.testing import try_rule
from kbackup_plugins import cert_manager, etcd_operator, keda, kopf
from tests.support import make
from tests.support.checks import actions, item, owners, uid


def test_etcd_operator(source, target, ns, save):
    group = "etcd.database.coreos.com"
    source.define(
        *(
            make.definition(kind, group, ["v1beta2"])
            for kind in ("EtcdCluster", "EtcdBackup", "EtcdRestore")
        )
    )
    version = f"{group}/v1beta2"
    cluster = source.create(
        ns, make.any(version, "EtcdCluster", "db", spec={"size": 3}, status={"phase": "Running"})
    )
    source.create(
        ns,
        make.pod("db-abc", labels={"etcd_cluster": "db", "etcd_node": "db-abc"}),
        make.any(
            "v1", "PersistentVolumeClaim", "db-abc", owner=cluster, spec=make.claim("x")["spec"]
        ),
        make.any(version, "EtcdBackup", "once"),
        make.any(
            version, "EtcdBackup", "periodic", spec={"backupPolicy": {"backupIntervalInSecond": 60}}
        ),
        make.any(version, "EtcdRestore", "db"),
    )
    report = kbackup.restore(save(), cluster=target.cluster)
    assert {
        "Pod/db-abc",
        "PersistentVolumeClaim/db-abc",
        "EtcdBackup/once",
        "EtcdRestore/db",
    } <= actions(report, "skip")
    assert target.names(f"EtcdBackup.{group}", ns) == ["periodic"]
    assert "status" not in target.get(f"EtcdCluster.{group}", ns, "db")
    assert "data is not in the backup" in item(report, "EtcdCluster", "db").warnings[0]


def test_cert_manager(source, target, ns, save):
    source.define(
        *(
            make.definition(kind, "cert-manager.io", status=True)
            for kind in ("Issuer", "Certificate", "CertificateRequest")
        )
    )
    source.define(make.definition("Order", "acme.cert-manager.io", status=True))

    def certificate(name):
        return make.any(
            "cert-manager.io/v1",
            "Certificate",
            name,
            spec={"secretName": name, "issuerRef": {"name": "acme"}},
        )

    site = {
        "tls": [{"secretName": "tls"}],
        "defaultBackend": {"service": {"name": "web", "port": {"number": 80}}},
    }
    owner = source.create(ns, certificate("tls"))
    source.create(
        ns,
        make.secret("tls", owner=owner),
        certificate("bare"),
        make.any("cert-manager.io/v1", "Issuer", "acme"),
        make.any("cert-manager.io/v1", "CertificateRequest", "tls-1", owner=owner),
        make.any("acme.cert-manager.io/v1", "Order", "tls-1"),
        make.secret("next", labels={"cert-manager.io/next-private-key": "true"}),
        make.any(
            "networking.k8s.io/v1",
            "Ingress",
            "site",
            annotations={"cert-manager.io/issuer": "acme"},
            spec=site,
        ),
    )
    report = kbackup.restore(save(), cluster=target.cluster)
    assert {"CertificateRequest/tls-1", "Order/tls-1", "Secret/next"} <= actions(report, "skip")
    waves = [
        item(report, *each).wave
        for each in (
            ("Secret", "tls"),
            ("Issuer", "acme"),
            ("Certificate", "tls"),
            ("Ingress", "site"),
        )
    ]
    assert waves == sorted(set(waves))
    assert owners(target.get("Secret", ns, "tls")) == [
        uid(target.get("Certificate.cert-manager.io", ns, "tls"))
    ]
    assert [bool(item(report, "Certificate", name).warnings) for name in ("tls", "bare")] == [
        False,
        True,
    ]


def test_only_a_clone_loses_argo_cds_marks(source, target, ns, save):
    chart = {"app.kubernetes.io/instance": "shop"}
    source.create(
        ns,
        make.config_map(
            "marked",
            labels={"argocd.argoproj.io/instance": "shop", "a": "b"},
            annotations={"argocd.argoproj.io/tracking-id": "x"},
        ),
    )
    source.create(
        ns, make.deployment("labelled", labels=chart, selector=chart), manager="argocd-controller"
    )
    source.create(ns, make.config_map("from-a-chart", labels=chart))
    tracked = {"argocd.argoproj.io/tracking-id": "x"}
    source.create(
        ns,
        make.config_map("of-argo-3", labels=chart, annotations=tracked),
        manager="argocd-controller",
    )
    backup, copy = save(), f"{ns}-copy"
    report = kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: copy})
    assert "argocd: the copy does not carry" in item(report, "ConfigMap", "marked").reason
    assert "argo" not in str(
        {**source.get("ConfigMap", copy, "marked")["metadata"], "managedFields": None}
    )
    labelled = source.get("Deployment", copy, "labelled")
    assert ("labels" in labelled["metadata"], labelled["spec"]["selector"]["matchLabels"]) == (
        False,
        chart,
    )
    for name in ("from-a-chart", "of-argo-3"):
        assert source.get("ConfigMap", copy, name)["metadata"]["labels"] == chart
    kbackup.restore(backup, cluster=target.cluster)
    assert not kbackup.diff(backup, target.cluster)


def test_a_periodic_etcd_backup_deletes_no_good_snapshot():
    policy = {"backupIntervalInSecond": 60}
    request = make.any(
        "etcd.database.coreos.com/v1beta2",
        "EtcdBackup",
        "hourly",
        meta={"namespace": "a"},
        spec={"backupPolicy": policy | {"maxBackups": 3}},
    )
    result = try_rule(etcd_operator, request)
    assert (result.manifest["spec"]["backupPolicy"], len(result.warnings)) == (policy, 1)
    assert try_rule(etcd_operator, request, namespace_map={"a": "b"}).action == "skip"


def test_an_etcd_cluster_follows_the_operators_secret():
    spec = {"TLS": {"static": {"operatorSecret": "client"}}}
    version = "etcd.database.coreos.com/v1beta2"
    cluster = make.any(version, "EtcdCluster", "db", meta={"namespace": "a"}, spec=spec)
    result = try_rule(etcd_operator, cluster)
    assert [each.name for each in result.needs] == ["client"]
    assert "client is missing" in result.warnings[0]


def test_a_gateway_follows_its_certificate_and_another_ones_secret_warns():
    place = {"meta": {"namespace": "a"}}
    gateway = make.any(
        "gateway.networking.k8s.io/v1",
        "Gateway",
        "site",
        annotations={"cert-manager.io/issuer": "acme"},
        spec={"listeners": [{"tls": {"certificateRefs": [{"name": "tls"}]}}]},
        **place,
    )
    assert [(k.kind, k.name) for k in try_rule(cert_manager, gateway).needs] == [
        ("Certificate", "tls")
    ]
    secret = make.secret("tls", annotations={"cert-manager.io/certificate-name": "old"}, **place)
    renamed = make.any(
        "cert-manager.io/v1", "Certificate", "new", spec={"secretName": "tls"}, **place
    )
    assert "issued for old" in try_rule(cert_manager, renamed, saved=[secret]).warnings[0]


def test_keda_makes_its_own_autoscalers():
    owner = make.any("keda.sh/v1alpha1", "ScaledObject", "w", meta={"uid": "1"})
    kind = "autoscaling/v2", "HorizontalPodAutoscaler"
    assert try_rule(keda, make.any(*kind, "keda-hpa-w", owner=owner)).action == "skip"
    assert try_rule(keda, make.any(*kind, "own")).action == "restore"


def test_kopfs_copy_of_an_object_is_restored_and_not_compared():
    noted = make.config_map("c", annotations={"kopf.zalando.org/last-handled-configuration": "{}"})
    assert try_rule(kopf, noted).manifest["metadata"]["annotations"]
    assert not try_rule(kopf, noted, live=[noted]).manifest["metadata"].get("annotations")
