"""Telling whether two records speak of one cluster."""

import pytest

from kbackup._model.results import Source, is_same_cluster


def seen(id, fingerprint="", root_ca=""):
    return Source(id=id, server="https://127.0.0.1:6443", fingerprint=fingerprint, root_ca=root_ca)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (seen("uid", "here", "old"), seen("uid", "there", "rotated"), True),
        (seen("uid"), seen("uid", "here"), True),
        (seen("prod", "tunnel"), seen("dev", "tunnel"), False),
        (seen("prod"), seen("dev", "tunnel"), False),
        (seen("uid", "here"), seen("here", "here"), True),
        (seen("here"), seen("uid", "here"), True),
        (seen("uid"), seen("here", "here"), False),
        (seen("here", "here", "ca"), seen("here", "here", "ca"), True),
        (seen("gateway", "gateway", "prod"), seen("gateway", "gateway", "dev"), False),
        (seen("uid", "gateway", "prod"), seen("gateway", "gateway", "dev"), False),
    ],
)
def test_an_address_does_not_make_two_clusters_one(first, second, same):
    assert (is_same_cluster(first, second), is_same_cluster(second, first)) == (same, same)
