"""Objects that the server stores, but would not create as they are."""

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.offline import imported

CLASS = "kubernetes.io/ingress.class"


def assert_settled(backup, kube):
    assert not kbackup.diff(backup, kube.cluster).items
    assert not actions(kbackup.plan(backup, cluster=kube.cluster, existing="update"), "update")


def test_an_ingress_whose_annotation_names_another_class(source, target, ns, save):
    spec = {
        "ingressClassName": "new",
        "defaultBackend": {"service": {"name": "web", "port": {"number": 80}}},
    }
    source.create(ns, make.any("networking.k8s.io/v1", "Ingress", "web", spec=spec))
    source.patch("Ingress", ns, "web", {"metadata": {"annotations": {CLASS: "old"}}})
    backup = save()
    (warning,) = item(kbackup.restore(backup, cluster=target.cluster), "Ingress", "web").warnings
    assert "lacks the ingress class new" in warning
    live = target.get("Ingress", ns, "web")
    assert (live["metadata"]["annotations"], live["spec"]) == ({CLASS: "old"}, spec)
    assert_settled(backup, target)


def pod_with_label_keys():
    own = {"key": "tenant", "operator": "NotIn", "values": ["system"]}
    term = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["hash", "absent"]}
    apart = {
        "topologyKey": "zone",
        "labelSelector": {"matchExpressions": [own]},
        "mismatchLabelKeys": ["tenant"],
    }
    affinity = {
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        "podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": apart}
            ]
        },
    }
    spread = [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    labels = {"hash": "abc", "tenant": "a"}
    return make.pod("p", labels, affinity=affinity, topologySpreadConstraints=spread)


def test_label_keys_are_merged_once(source, target, ns, save, store):
    saved = source.create(ns, pod_with_label_keys())
    backup = save()
    assert item(kbackup.restore(backup, cluster=target.cluster), "Pod", "p").warnings == ()
    assert target.get("Pod", ns, "p")["spec"] == saved["spec"]
    assert_settled(backup, target)

    written = imported(store, "written", pod_with_label_keys(), default_namespace=ns)
    target.delete("Pod", ns, "p")
    assert item(kbackup.restore(written, cluster=target.cluster), "Pod", "p").warnings == ()
    assert target.get("Pod", ns, "p")["spec"]["affinity"] == saved["spec"]["affinity"]
    assert_settled(written, target)


def test_a_label_that_changed_after_the_merge(source, target, ns, save):
    saved = source.create(ns, pod_with_label_keys())
    backup = save()
    source.patch("Pod", ns, "p", {"metadata": {"labels": {"hash": "new", "tenant": None}}})
    relabelled = save()
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    live = source.get("Pod", ns, "p")
    assert (live["metadata"]["labels"], live["spec"]) == (
        saved["metadata"]["labels"],
        saved["spec"],
    )

    (warning,) = item(kbackup.restore(relabelled, cluster=target.cluster), "Pod", "p").warnings
    assert "label hash was changed" in warning
    assert_settled(relabelled, target)


def test_a_pod_gets_the_overhead_of_the_targets_runtime_class(source, target, ns, save):
    def runtime(cpu):
        overhead = {"podFixed": {"cpu": cpu}}
        return make.any("node.k8s.io/v1", "RuntimeClass", ns, handler="x", overhead=overhead)

    with source.having(runtime("100m")), target.having(runtime("200m")):
        source.create(ns, make.pod("p", runtimeClassName=ns))
        kbackup.restore(save(), cluster=target.cluster)
        assert target.get("Pod", ns, "p")["spec"]["overhead"] == {"cpu": "200m"}


def test_a_time_zone_in_a_schedule(source, ns, store):
    template = {"spec": make.job("j")["spec"]}
    spec = {"schedule": "CRON_TZ=Asia/Tokyo 0 3 * * *", "suspend": True, "jobTemplate": template}
    cron_job = make.any("batch/v1", "CronJob", "nightly", spec=spec)
    backup = imported(store, "old", cron_job, default_namespace=ns)
    for existing in ("skip", "update"):
        report = kbackup.restore(backup, cluster=source.cluster, existing=existing)
        (warning,) = item(report, "CronJob", "nightly").warnings
        assert "Asia/Tokyo is its timeZone" in warning
        live = source.get("CronJob", ns, "nightly")["spec"]
        assert (live["schedule"], live["timeZone"]) == ("0 3 * * *", "Asia/Tokyo")
        assert_settled(backup, source)
        source.patch("CronJob", ns, "nightly", {"spec": {"timeZone": "Europe/Paris"}})
