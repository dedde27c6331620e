"""An overwrite that fails, or that a Pod gets in the way of, loses no file."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.kube import eventually
from tests.volumes.test_damaged_repositories import hold
from tests.volumes.test_filling import CLAIM, VOLUMES

pytestmark = pytest.mark.extended

SAVED, LIVE, NEWER = {"table": b"saved"}, {"table": b"live"}, {"table": b"newer", "log": b""}


@pytest.fixture
def restore(source, ns, folders, save_files):
    folders.claim(ns, "data", SAVED)
    backup = save_files()
    hold(folders, ns, LIVE)
    return lambda **more: kbackup.restore(
        backup, cluster=source.cluster, allow_partial=True, **more
    )


def instead_of_filling(folders, monkeypatch, action):
    run = folders._run_container

    def run_or_act(pod, secrets, home, data):
        is_fill = pod["metadata"]["labels"]["kbackup.io/mover"] == "fill"
        return action(pod, data) if is_fill else run(pod, secrets, home, data)

    monkeypatch.setattr(folders, "_run_container", run_or_act)


def test_what_was_written_after_a_failure_is_saved_too(ns, store, folders, restore, monkeypatch):
    def die(_, data):
        (data / ".kbackup-filling").write_text("\n")
        return 137, ""

    with monkeypatch.context() as patch:
        instead_of_filling(folders, patch, die)
        assert not restore(overwrite_volumes=True).complete
    for name, content in NEWER.items():
        (folders.folder(ns, "data") / name).write_bytes(content)
    assert "holds other files" in item(restore(), CLAIM, "data").reason
    report = restore(overwrite_volumes=True)
    assert (report.complete, folders.files(ns, "data")) == (True, SAVED)
    assert kbackup.open(store, report.safety_backup).volumes[0].size == len(b"newer")
    report.undo()
    assert folders.files(ns, "data") == LIVE


def test_a_pod_that_starts_meanwhile_stops_the_mover(source, ns, folders, restore, monkeypatch):
    def start_pod_while_pending(mover, _):
        source.create(ns, make.pod("user", volumes=VOLUMES))
        eventually(lambda: not source.get("Pod", ns, mover["metadata"]["name"]))
        return 1, ""

    instead_of_filling(folders, monkeypatch, start_pod_while_pending)
    assert "would use it" in item(restore(overwrite_volumes=True), CLAIM, "data").reason
    eventually(lambda: folders.files(ns, "data") == LIVE)
