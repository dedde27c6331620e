"""Where a mover runs, and how long it is waited for."""

import pytest

import kbackup
from kbackup._volumes import mover_watch
from tests.support import make
from tests.support.kube import eventually
from tests.support.movers import Bench, nodes

USES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
SHARED = {"accessModes": ["ReadWriteMany"]}


@pytest.fixture
def bench(source, ns, store):
    return Bench(source, ns, store)


@pytest.fixture
def two_nodes(source):
    with nodes(source, n1={"disk": "slow"}, n2={"disk": "fast"}):
        yield


def node_of(pod):
    return pod["spec"].get("nodeName")


def test_a_shared_host_path_is_read_where_it_is_used(bench, source, ns):
    bench.claim(host_path=True, **SHARED)
    source.create(ns, make.pod("first", volumes=USES, nodeName="n2"))
    assert node_of(bench.run("save", node="n2", is_shared=True)) == "n2"

    source.create(ns, make.pod("second", volumes=USES, nodeName="n1"))
    error = bench.start("save", node="n2", is_shared=True)()
    assert "Pods have used it on n1, n2" in str(error)


@pytest.mark.parametrize("verb", ["save", "fill"])
def test_an_idle_host_path_on_an_unknown_node_is_refused(bench, two_nodes, verb):
    bench.claim(host_path=True)
    error = bench.start(verb)()
    assert "its node is not known; give it a nodeAffinity" in str(error)
    assert not error.began


@pytest.mark.extended
def test_an_idle_host_path_is_found_by_its_workload(bench, two_nodes, source, ns):
    bench.claim(host_path=True)
    assert node_of(bench.run("save", spec={"nodeSelector": {"disk": "fast"}})) == "n2"
    term = {"matchExpressions": [{"key": "disk", "operator": "NotIn", "values": ["fast"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    assert node_of(bench.run("fill", spec={"affinity": {"nodeAffinity": required}})) == "n1"

    source.create(ns, make.pod("done", volumes=USES, nodeName="n2"))
    source.set_status("Pod", ns, "done", phase="Succeeded")
    assert node_of(bench.run("save")) == "n2"
    assert "not known" in str(bench.start("fill")())


@pytest.mark.extended
def test_the_only_node_has_the_host_path(bench, source):
    bench.claim(host_path=True)
    with nodes(source, only={}):
        assert node_of(bench.run("save")) == "only"


@pytest.mark.extended
def test_the_scheduler_places_it_where_the_volume_says_how(bench, two_nodes):
    term = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    bench.claim(True, {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
    assert node_of(bench.run("save")) is None


@pytest.mark.extended
@pytest.mark.parametrize("selector", [{}, {"disk": "fast"}])
def test_a_new_claim_is_not_filled_until_its_volume_is_known(
    bench, two_nodes, source, ns, selector
):
    source.create(ns, make.claim("data"))
    result = bench.start("fill", spec={"nodeSelector": selector})
    eventually(lambda: len(bench.told) > 3)
    assert not source.names("Secret", ns)
    bench.bind(host_path=True)
    if selector:
        bench.end(pod := bench.ready())
        assert (node_of(pod), result()) == ("n2", 0)
    else:
        assert "its node is not known" in str(result())
        assert not result().began


@pytest.mark.extended
def test_a_tenant_who_cannot_see_the_volume(bench, source, ns, tmp_path):
    bench.claim(**SHARED)
    files = bench.files(kbackup.Cluster(source.tenant(tmp_path / "tenant", ns)))
    assert node_of(bench.run("save", files, node="n1", is_shared=True)) == "n1"
    assert "could be a hostPath" in str(bench.start("save", files)())

    def annotate(name, value):
        annotations = {f"volume.kubernetes.io/{name}": value}
        source.patch(
            "PersistentVolumeClaim", ns, "data", {"metadata": {"annotations": annotations}}
        )

    annotate("storage-provisioner", "ebs.csi.aws.com")
    assert node_of(bench.run("save", files)) is None
    annotate("storage-provisioner", "microk8s.io/hostpath")
    assert "could be a hostPath" in str(bench.start("save", files)())
    annotate("selected-node", "n1")
    assert node_of(bench.run("save", files)) is None


@pytest.mark.extended
def test_on_a_full_node_it_goes_without_requests(bench, source, ns):
    bench.claim()
    result, first = bench.start("save", node="n1"), bench.ready()
    source.set_status("Pod", ns, first["metadata"]["name"], phase="Failed", reason="OutOfcpu")
    bench.end(second := bench.ready())
    assert second["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "0", "memory": "0"}}
    assert result() == 0


@pytest.mark.parametrize("verb", ["check", "read"])
def test_reading_a_repository_needs_no_claim_or_node(bench, verb):
    pod = bench.run(verb, node="n1")
    assert node_of(pod) is None
    assert not any("persistentVolumeClaim" in volume for volume in pod["spec"]["volumes"])


@pytest.mark.extended
def test_it_waits_for_a_node_as_long_as_the_timeout_and_says_why(bench, source, ns, monkeypatch):
    monkeypatch.setattr(mover_watch, "_GRACE_SECONDS", 0)
    assert bench.files().movers.patience == 300
    no_room = {"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available"}
    for timeout in ("1h", "3s"):
        bench.told.clear()
        result, pod = bench.start(files=bench.files(timeout=timeout)), bench.ready()
        source.set_status("Pod", ns, pod["metadata"]["name"], conditions=[no_room])
        eventually(lambda: bench.is_told("Pending: 0/3 nodes are available"))
        if timeout == "1h":
            bench.end(pod)
            assert result() == 0
    assert "0/3 nodes are available; a longer --timeout" in str(result())
    assert not result().began
    assert source.names("Pod", ns) == source.names("Secret", ns) == []


@pytest.mark.extended
def test_what_cannot_heal_does_not_wait_for_the_timeout(bench, source, ns, monkeypatch):
    monkeypatch.setattr(mover_watch, "_GRACE_SECONDS", 0)
    missing = bench.files(timeout="1h", mover_credentials="secret:keys")
    assert "the Secret keys, which is missing" in str(bench.start(files=missing)())

    source.create(ns, make.claim("data", storageClassName="misspelt"))
    files = bench.files(timeout="1h")
    assert '"misspelt" not found' in str(bench.start("fill", files)())

    bench.bind()
    result, pod = bench.start("save", files, node="n1"), bench.ready()
    bench.set_state(pod, {"waiting": {"reason": "InvalidImageName", "message": "bad name"}})
    eventually(lambda: not source.names("Job", ns))
    source.delete("Pod", ns, pod["metadata"]["name"], gracePeriodSeconds=0)
    assert "--mover-image: bad name" in str(result())
