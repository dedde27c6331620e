"""Ways in which a backup under another cluster's name could still pass for that cluster's."""

import pytest

import kbackup


@pytest.fixture
def take(save):
    return lambda name, kube, **more: save(name, cluster=kube.cluster, namespaces="default", **more)


def test_a_label_does_not_choose_between_clusters(source, target, store, take):
    take("real", source, cluster_name="prod")
    take("stray", target, cluster_name="prod", labels={"schedule": "hourly"})
    latest = kbackup.open(store, cluster_name="prod", labels={"schedule": "hourly"})
    with pytest.raises(kbackup.UsageError, match="2 clusters have backups under the name"):
        kbackup.plan(latest, cluster=source.cluster)


def test_a_cluster_is_not_retired_for_one_that_has_another_name_now(source, target, store, take):
    real = take("real", source, cluster_name="prod")
    take("stray", target, cluster_name="prod")
    take("own", target, cluster_name="staging")
    with pytest.raises(kbackup.UsageError, match="now writes as 'staging'"):
        kbackup.prune(store, cluster_name="prod", retire=real.source.id[:8], keep_last=1)


def test_a_name_that_is_another_clusters_context_is_shared(source, target, store, take):
    take("real", source)
    stray = take("stray", target, cluster_name="sandbox")
    assert any("Another cluster has backups under" in each for each in stray.warnings)
    with pytest.raises(kbackup.UsageError, match="2 clusters have backups under the name"):
        kbackup.plan(kbackup.open(store, cluster_name="sandbox"), cluster=source.cluster)
