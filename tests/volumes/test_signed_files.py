"""A signed backup names the tree of each claim's files, and no other tree is restored."""

import pytest

import kbackup
from kbackup._archive.records import Record
from kbackup._volumes.mover_output import Output
from kbackup._volumes.repositories import is_damaged
from kbackup.stores import open_store
from tests.support.checks import item
from tests.volumes.test_damaged_repositories import hold
from tests.volumes.test_filling import CLAIM

pytestmark = pytest.mark.extended

SAVED, LIVE = {"table": b"saved"}, {"table": b"live"}


@pytest.fixture(autouse=True)
def _signing(keys, monkeypatch):
    monkeypatch.setenv("KBACKUP_WRITER_KEY", str(keys.prod))
    monkeypatch.setenv("KBACKUP_IDENTITY", str(keys.identity))


def test_other_files_than_the_signed_ones_are_refused(
    source, ns, store, folders, save_files, monkeypatch
):
    folders.claim(ns, "data", SAVED)
    backup = save_files()
    hold(folders, ns, LIVE)
    given = {"cluster": source.cluster, "allow_partial": True}
    listed = Record.saved_volumes

    def swapped(*arguments):
        return tuple(v.model_copy(update={"tree": "0" * 64}) for v in listed(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(Record, "saved_volumes", swapped)
        for more in ({"overwrite_volumes": True}, {"namespace_map": {ns: f"{ns}-copy"}}):
            report = kbackup.restore(kbackup.open(store, backup.name), **given, **more)
            assert "not those that were signed" in item(report, CLAIM, "data").reason
    assert folders.files(f"{ns}-copy", "data") == {}
    assert not is_damaged(open_store(store), backup.volumes[0].repository)
    kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
    assert (folders.files(ns, "data"), folders.files(f"{ns}-copy", "data")) == (LIVE, SAVED)


def test_files_whose_tree_is_not_known_are_a_gap(ns, folders, save_files, monkeypatch):
    folders.claim(ns, "data", SAVED)
    monkeypatch.setattr(Output, "noted", lambda *_: "")
    (gap,) = save_files(allow_partial=True).gaps
    assert "which the signature must cover" in gap.reason
