"""A claim is filled even where admission lets no annotation change."""

import pytest

import kbackup
from kbackup._model.marks import mark_of
from kbackup._model.volumes import UNFILLED
from tests.support.checks import item
from tests.support.proxy import admission

CLAIM = "PersistentVolumeClaim"


def has_mark(manifest):
    return UNFILLED in ((manifest or {}).get("metadata", {}).get("annotations") or {})


def frozen(request):
    is_update = request["operation"] == "UPDATE"
    return is_update and has_mark(request["object"]) != has_mark(request["oldObject"]) and "frozen"


def forbidden(request):
    return has_mark(request["object"]) and "forbidden"


@pytest.mark.extended
@pytest.mark.parametrize("judge", [frozen, forbidden])
def test_a_claim_is_filled_once(save_files, folders, source, ns, judge):
    folders.claim(ns, "data", {"a": b"first"})
    backup, copy = save_files("saved"), source.new_namespace(f"{ns}-copy")
    given = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    with admission(source, copy, judge, ["persistentvolumeclaims"]):
        kbackup.restore(backup, **given)
    assert folders.files(copy, "data") == {"a": b"first"}
    assert mark_of(source.get(CLAIM, copy, "data"), UNFILLED) is None
    assert (
        item(kbackup.plan(backup, existing="update", **given), CLAIM, "data").action == "unchanged"
    )
