"""An overwrite that fails, or that a Pod gets in the way of, loses no file."""

import pytest

import kbackup
from kbackup._model.volumes import UNFILLED
from kbackup._volumes.file_saving import FileSaver
from kbackup._volumes.mover_output import ExitStatus
from tests.support import make
from tests.support.checks import item
from tests.support.kube import eventually
from tests.volumes.test_damaged_repositories import hold
from tests.volumes.test_filling import CLAIM, VOLUMES

pytestmark = pytest.mark.extended

SAVED, LIVE, NEWER = {"table": b"saved"}, {"table": b"live"}, {"table": b"newer", "log": b""}
TORN = {"table": b"torn", ".kbackup-filling": b"\n"}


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


def die(_, data):
    (data / ".kbackup-filling").write_text("\n")
    return 137, ""


@pytest.mark.slow
def test_what_was_written_after_a_failure_is_saved_too(ns, store, folders, restore, monkeypatch):
    with monkeypatch.context() as patch:
        instead_of_filling(folders, patch, die)
        assert not restore(overwrite_volumes=True).complete
    for name, content in NEWER.items():
        (folders.folder(ns, "data") / name).write_bytes(content)
    assert "unfinished fill" in item(restore(), CLAIM, "data").reason
    report = restore(overwrite_volumes=True)
    assert (report.complete, folders.files(ns, "data")) == (True, SAVED)
    assert kbackup.open(store, report.safety_backup).volumes[0].size == len(b"newer")
    assert report.safety_backup in str(item(report.undo(), CLAIM, "data").warnings)
    assert folders.files(ns, "data") == LIVE


@pytest.mark.slow
def test_a_rerun_leaves_a_finished_claim_alone(source, ns, folders, save_files):
    for name in ("data", "busy"):
        folders.claim(ns, name, SAVED)
    backup = save_files()
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "busy"}}]
    source.create(ns, make.deployment("user", replicas=1, volumes=volumes))
    options = {"cluster": source.cluster, "overwrite_volumes": True, "allow_partial": True}
    assert [each.name for each in kbackup.restore(backup, **options).failures] == ["busy"]
    hold(folders, ns, NEWER)
    source.delete("Deployment", ns, "user", propagationPolicy="Foreground")

    assert kbackup.restore(backup, **options).complete
    assert folders.files(ns, "data") == NEWER
    assert kbackup.restore(backup, **options).complete
    assert folders.files(ns, "data") == SAVED


@pytest.mark.slow
def test_a_write_after_the_safety_backup_stops_the_overwrite(ns, folders, restore, monkeypatch):
    save = FileSaver.save_for_certain

    def save_and_write(*arguments):
        saved = save(*arguments)
        hold(folders, ns, NEWER)
        return saved

    monkeypatch.setattr(FileSaver, "save_for_certain", save_and_write)
    report = restore(overwrite_volumes=True)
    assert "wrote to it after" in item(report, CLAIM, "data").reason
    report.undo()
    assert folders.files(ns, "data") == NEWER


@pytest.mark.slow
def test_undo_leaves_the_files_that_a_mover_never_reached(ns, folders, restore, monkeypatch):
    with monkeypatch.context() as patch:
        instead_of_filling(folders, patch, lambda *_: (ExitStatus.NOT_BEGUN.value, ""))
        report = restore(overwrite_volumes=True)
    assert "its files are as they were" in item(report, CLAIM, "data").reason
    hold(folders, ns, NEWER)
    assert (report.undo().complete, folders.files(ns, "data")) == (True, NEWER)


@pytest.mark.slow
def test_an_undo_to_a_half_filled_state_is_partial(
    source, ns, folders, save_files, restore, monkeypatch
):
    other = save_files()
    with monkeypatch.context() as patch:
        instead_of_filling(folders, patch, die)
        failed = restore(overwrite_volumes=True)
    (folders.folder(ns, "data") / "table").write_bytes(b"torn")
    report = kbackup.restore(other, cluster=source.cluster, overwrite_volumes=True)
    undone = report.undo(allow_partial=True)
    assert (undone.complete, folders.files(ns, "data")) == (False, TORN)
    assert "unfinished fill" in item(restore(rebind_volumes=True), CLAIM, "data").reason
    assert "undo it too" in item(undone, CLAIM, "data").reason
    assert UNFILLED in source.get(CLAIM, ns, "data")["metadata"]["annotations"]
    assert (failed.undo().complete, folders.files(ns, "data")) == (True, LIVE)
    assert UNFILLED not in source.get(CLAIM, ns, "data")["metadata"]["annotations"]


@pytest.mark.slow
def test_undo_marks_a_half_filled_volume_even_if_its_claim_had_no_mark(ns, folders, restore):
    hold(folders, ns, TORN)
    undone = restore(overwrite_volumes=True).undo(allow_partial=True)
    assert "an unfinished fill had left them" in item(undone, CLAIM, "data").reason
    assert (undone.complete, folders.files(ns, "data")) == (False, TORN)


@pytest.mark.slow
def test_undo_brings_back_what_a_new_claims_volume_held(source, ns, folders, restore, monkeypatch):
    source.delete(CLAIM, ns, "data")
    eventually(lambda: not source.get(CLAIM, ns, "data"))
    with monkeypatch.context() as patch:
        instead_of_filling(folders, patch, lambda *_: (ExitStatus.NOT_EMPTY.value, ""))
        assert "holds other files" in item(restore(), CLAIM, "data").reason
    eventually(lambda: source.get(CLAIM, ns, "data")["status"]["phase"] == "Bound")
    hold(folders, ns, LIVE)
    restore(overwrite_volumes=True).undo(allow_partial=True)
    assert folders.files(ns, "data") == LIVE


@pytest.mark.slow
def test_a_pod_that_starts_meanwhile_stops_the_mover(source, ns, folders, restore, monkeypatch):
    def start_pod_while_pending(mover, _):
        source.create(ns, make.pod("user", volumes=VOLUMES))
        eventually(lambda: not source.get("Pod", ns, mover["metadata"]["name"]))
        return 1, ""

    instead_of_filling(folders, monkeypatch, start_pod_while_pending)
    assert "would use it" in item(restore(overwrite_volumes=True), CLAIM, "data").reason
    eventually(lambda: folders.files(ns, "data") == LIVE)


def test_a_half_filled_volume_is_a_gap_even_if_its_claim_has_no_mark(ns, folders, save_files):
    folders.claim(ns, "data", LIVE | {".kbackup-filling": b""})
    (gap,) = save_files(allow_partial=True).gaps
    assert "has not finished filling it" in gap.reason


@pytest.mark.slow
def test_undo_passes_over_a_retry_that_wrote_nothing(
    source, ns, store, folders, restore, monkeypatch
):
    with monkeypatch.context() as patch:
        instead_of_filling(folders, patch, die)
        restore(overwrite_volumes=True)
    (folders.folder(ns, "data") / "table").write_bytes(b"torn")
    (folders.folder(ns, "data") / "other").write_bytes(b"")
    assert not restore().complete
    kbackup.undo(store, cluster=source.cluster)
    assert folders.files(ns, "data") == LIVE
