"""Losses that a log's last day does not show."""

from datetime import timedelta

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._archive.log.reader import Timeline
from kbackup._backups.shrinkage import log as shrinking
from tests.support import make
from tests.support.kube import eventually


@pytest.mark.extended
def test_a_decline_over_several_bases(source, ns, store, watch, monkeypatch):
    source.create_many(ns, [make.config_map(f"c{n}", labels={"n": str(n // 5)}) for n in range(20)])
    running = watch(kinds="cm", base_every="0.5s")
    running.flush()
    reader = opened_of(kbackup.open(store, "live")).reader

    def await_base_of(count):
        eventually(lambda: next(Timeline(reader).bases()).base.contents.objects == count)

    for step, left in enumerate((17, 12, 7)):
        source.request("DELETE", source.path("ConfigMap", ns), labelSelector=f"n={step}")
        await_base_of(left)
    source.create(ns, make.config_map("later"))
    await_base_of(8)
    running.flush()
    kbackup.prune(store, keep_last=1)
    monkeypatch.setattr(shrinking, "_RECENT", timedelta(0))
    monkeypatch.setattr(shrinking, "_IN_DETAIL", timedelta(0))
    with pytest.raises(kbackup.UsageError, match="22 down to 8") as caught:
        kbackup.plan(kbackup.open(store), cluster=source.cluster)
    before = str(caught.value).partition('deleted_since="')[2].partition('"')[0]
    assert kbackup.open(store, at=before).object_count == 22
