import pytest

import kbackup
from tests.support import make
from tests.support.checks import item, owners, uid
from tests.support.kube import eventually
from tests.support.proxy import admission

INSTANCE = "Instance.kudo.dev"
DEFINITIONS = [
    make.definition(kind, "kudo.dev", ["v1beta1"], status=kind == "Instance")
    for kind in ("Operator", "OperatorVersion", "Instance")
]
PLANS = {"kafka": "IN_PROGRESS", "zookeeper": "COMPLETE"}


def kudo(kind, name, **rest):
    return make.any("kudo.dev/v1beta1", kind, name, **rest)


def bound(kube, ns):
    claims = kube.list("PersistentVolumeClaim", ns)
    return {
        c["metadata"]["name"]: c["spec"]["volumeName"]
        for c in claims
        if c["status"]["phase"] == "Bound"
    }


@pytest.fixture
def kafka(source, target, ns):
    """Kafka and its child ZooKeeper, with six claims on six volumes."""
    source.define(*DEFINITIONS)
    target.define(*DEFINITIONS)
    parent = None
    for name, status in PLANS.items():
        spec = {
            "operatorVersion": {"name": f"{name}-1.0", "namespace": ns},
            "planExecution": {"uid": "first"},
        }
        source.create(
            ns,
            kudo("Operator", name),
            kudo("OperatorVersion", f"{name}-1.0", spec={"operator": {"name": name}}),
        )
        parent = source.create(
            ns,
            kudo(
                "Instance",
                name,
                owner=parent,
                meta={"finalizers": ["kudo.dev.instance.cleanup"]},
                spec=spec,
            ),
        )
        source.set_status(
            INSTANCE, ns, name, planStatus={"deploy": {"name": "deploy", "status": status}}
        )
        for ordinal in range(3):
            source.create(None, make.volume(f"{ns}-{name}-{ordinal}", storageClassName=ns))
            source.create(
                ns,
                make.claim(
                    f"data-{name}-{ordinal}",
                    storageClassName=ns,
                    volumeName=f"{ns}-{name}-{ordinal}",
                ),
            )
        workload = make.stateful_set(name, replicas=3)
        workload["metadata"]["ownerReferences"] = [make.reference(parent)]
        source.create(ns, workload)
    eventually(lambda: len(bound(source, ns)) == 6)


def test_kafka_and_zookeeper_come_back_before_kudos_webhook(source, target, ns, save, kafka):
    guard = make.webhook(ns, make.dead_backend(ns), ["instances"], "Mutating")
    source.create(ns, make.workload("StatefulSet", "manager", labels={"app": "kudo-manager"}))
    source.create(ns, make.service("absent", selector={"app": "manager"}))
    with source.having(guard):
        backup = save(
            cluster_resources="all",
            exclude_kinds="pv,crd,clusterrole*,*classes.*,validating*,*.example.com",
        )
    try:
        kbackup.restore(save(kinds="pvc"), cluster=target.cluster, kinds="pv")
        names = [ns, "*kafka*", "*zookeeper*", "manager*", "absent"]
        report = kbackup.restore(backup, cluster=target.cluster, names=names)
    finally:
        target.remove(guard)
    order = [
        ("Operator", "kafka"),
        ("OperatorVersion", "kafka-1.0"),
        ("Instance", "kafka"),
        ("MutatingWebhookConfiguration", ns),
    ]
    waves = [item(report, *each).wave for each in order]
    assert waves == sorted(set(waves))
    assert item(report, "StatefulSet", "manager").wave > item(report, "Instance", "kafka").wave
    instances = {name: target.get(INSTANCE, ns, name) for name in PLANS}
    for name, status in PLANS.items():
        assert instances[name]["status"]["planStatus"]["deploy"]["status"] == status
        assert owners(target.get("StatefulSet", ns, name)) == [uid(instances[name])]
    assert owners(instances["zookeeper"]) == [uid(instances["kafka"])]
    assert ["mid-run" in str(item(report, "Instance", name).warnings) for name in PLANS] == [
        True,
        False,
    ]
    eventually(lambda: bound(target, ns) == bound(source, ns))


def test_a_live_webhook_finds_the_version_and_is_warned_of(target, ns, save, kafka):
    def like_kudo(request):
        version = request["object"]["spec"]["operatorVersion"]
        return (
            None
            if target.get("OperatorVersion.kudo.dev", version["namespace"], version["name"])
            else "no version"
        )

    moved = target.new_namespace(f"{ns}-moved")
    with admission(target, moved, like_kudo, ["instances"], "Mutating"):
        hooks = target.get("MutatingWebhookConfiguration", None, moved)["webhooks"]
        hooks[0]["rules"][0]["apiGroups"] = ["kudo.dev"]
        target.patch("MutatingWebhookConfiguration", None, moved, {"webhooks": hooks})
        report = kbackup.restore(
            save(kinds="*.kudo.dev"), cluster=target.cluster, namespace_map={ns: moved}
        )
    assert "starts the deploy plan again" in item(report, "Instance", "zookeeper").warnings[0]


def test_an_instance_is_never_replaced(source, ns, save, kafka, proxy):
    backup, through = save(), proxy(source)
    source.patch(
        INSTANCE,
        ns,
        "kafka",
        {"spec": {"parameters": {"DISK": "9"}, "planExecution": {"uid": "second"}}},
    )
    cause = {"field": "spec.parameters", "message": "field is immutable"}
    through.inject(
        lambda r: r.method == "PATCH", lambda r: r.refuse(422, details={"causes": [cause]})
    )
    report = kbackup.restore(
        backup,
        cluster=through.cluster,
        existing="replace",
        kinds="instances.kudo.dev",
        allow_partial=True,
    )
    assert "runs its cleanup plan" in item(report, "Instance", "kafka").reason
    assert [field.path for field in item(report, "Instance", "kafka").fields] == [
        "spec.parameters.DISK"
    ]
