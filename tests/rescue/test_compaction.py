"""Rescuing under real compaction, on the oldest and newest Kubernetes, and with a second etcd."""

from datetime import UTC, datetime, timedelta

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.etcd import external_etcd
from tests.support.kube import Kube, Refused, eventually
from tests.support.marks import slow

pytestmark = pytest.mark.extended


def is_compacted(kube, revision):
    """Events have no watch cache, so this asks etcd."""
    try:
        kube.request(
            "GET", "/api/v1/events", resourceVersion=revision, resourceVersionMatch="Exact"
        )
    except Refused as refused:
        return refused.status == 410
    return False


def stop_compacting(kube):
    sandbox = kube.sandbox
    sandbox._processes.stop("kube-apiserver")
    sandbox._api_server_flags = ["--etcd-compaction-interval=0"]
    sandbox._start_api_server()
    kube.pool.clear()


@pytest.mark.parametrize("version", [slow("1.21"), "1.34"])
def test_too_late_and_just_in_time(version, store, tmp_path):
    flags = ["--etcd-compaction-interval=300ms"]
    with Sandbox(version, controllers=False, api_server_flags=flags) as sandbox:
        kube, cluster = Kube(sandbox), sandbox.cluster
        kube.create(None, *(make.any("v1", "Namespace", name) for name in ("shop", "old", "young")))
        kube.create("shop", make.config_map("early"), make.config_map("c"), make.secret("s"))
        kube.create("shop", make.role("lister", verbs=["list"]))
        user = {"kind": "User", "name": "tenant"}
        kube.create("shop", make.binding("tenant", "Role", "lister", user))
        tenant = kube.kubeconfig_for(tmp_path / "tenant", {"token": kube.token, "as": "tenant"})
        long_ago = datetime.now(UTC) - timedelta(seconds=30)
        kube.delete("ConfigMap", "shop", "early")
        kube.delete("Namespace", None, "old", wait=False)
        last = kube.create("default", make.config_map("last"))["metadata"]["resourceVersion"]
        eventually(lambda: is_compacted(kube, last))
        # Then the moments that are left stay, however slow the machine is.
        stop_compacting(kube)

        for late in (
            {"namespaces": "old"},
            {"before": "cm/early"},
            {"at": long_ago},
            {"namespaces": "shop"},
        ):
            with pytest.raises(kbackup.NotFoundError, match=r"goes back only to .* etcd snapshot"):
                kbackup.rescue(store, cluster=cluster, **late)
        as_tenant = {"cluster": kbackup.Cluster(tenant), "namespaces": "shop", "kinds": "cm"}
        with pytest.raises(kbackup.NotFoundError, match="too late"):
            kbackup.rescue(store, at=long_ago, **as_tenant)
        assert kbackup.backups(store) == []
        kube.patch("ConfigMap", "shop", "c", {"data": {"key": "newer"}})
        edited = kbackup.rescue(store, cluster=cluster, namespaces="shop")
        assert "may be TOO LATE" in edited.warnings[0]
        assert edited.restore_command.endswith("--existing update")

        kube.delete("ConfigMap", "shop", "c")
        for arguments in ({"cluster": cluster, "namespaces": "shop"}, as_tenant):
            oldest = kbackup.rescue(store, skip_forbidden=True, **arguments)
            assert (oldest.chosen, oldest.get("cm/c")["data"]) == (
                edited.chosen,
                {"key": "value"},
            )
            assert [each.name for each in oldest.missing] == ["c"]
            assert "Edited after this moment, and then deleted: ConfigMap shop/c" in str(oldest)

        kube.create("shop", make.config_map("brief"), make.config_map("named"))
        kube.delete("ConfigMap", "shop", "brief")
        assert kbackup.rescue(store, cluster=cluster).get("cm/brief"), "it came and went since"
        kube.delete("ConfigMap", "shop", "named")
        everywhere = kbackup.rescue(store, cluster=cluster, before="cm/named")
        assert {each.name for each in everywhere.missing} == {"c", "brief", "named"}
        assert everywhere.get("cm/c")["data"] == {"key": "newer"}

        kube.create("young", make.secret("s"))
        kube.delete("Namespace", None, "young", wait=False)
        kube.delete("Secret", "young", "s")
        assert kbackup.rescue(store, cluster=cluster, namespaces="young").get("secret/s")


@pytest.mark.slow
def test_a_type_in_a_second_etcd_is_a_gap_unless_it_sets_the_moment(store):
    with external_etcd() as url:
        flags = [f"--etcd-servers-overrides=/configmaps#{url}"]
        with Sandbox(controllers=False, api_server_flags=flags) as sandbox:
            kube = Kube(sandbox)
            kube.create("default", make.config_map("c"), make.secret("s"))
            kube.delete("Secret", "default", "s")
            kube.delete("ConfigMap", "default", "c")
            arguments = {"cluster": kube.cluster, "namespaces": "default", "allow_partial": True}

            main = kbackup.rescue(store, before="secret/s", **arguments)
            (gap,) = main.gaps
            assert (gap.resource, "another etcd" in gap.reason) == ("configmaps", True)
            assert (bool(main.get("secret/s")), main.complete) == (True, False)

            other = kbackup.rescue(store, before="cm/c", **arguments)
            assert [each["kind"] for each in other.objects()] == ["ConfigMap"]
            assert {"secrets", "namespaces"} < {gap.resource for gap in other.gaps}
