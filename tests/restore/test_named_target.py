"""A restore changes another cluster than its backup's only if that cluster was named."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions

OVERWRITE = "--existing", "replace", "--prune", "--yes"


@pytest.fixture
def staging(source, target, ns, save, monkeypatch):
    """A backup of the source. The current context is the target, whose namespace differs."""
    source.create(ns, make.config_map("settings", {"key": "staging"}), make.secret("new"))
    target.create(target.new_namespace(ns), make.config_map("settings", {"key": "prod"}))
    target.create(ns, make.config_map("only-in-prod"))
    monkeypatch.setenv("KUBECONFIG", str(target.kubeconfig))
    return save("staging", cluster_name="staging")


def is_untouched(target, ns):
    settings = target.get("ConfigMap", ns, "settings")["data"]
    has_all = target.get("ConfigMap", ns, "only-in-prod") and not target.list("Secret", ns)
    return bool(has_all) and settings == {"key": "prod"}


def test_the_current_context_alone_is_not_overwritten(target, ns, store, staging, cli):
    ran = cli("restore", "latest", "--cluster-name", "staging", "--qps", 500, *OVERWRITE)
    assert (ran.status, "--context sandbox" in " ".join(ran.err.split())) == (2, True)
    for arguments in ({"prune": True}, {"existing": "update"}):
        with pytest.raises(kbackup.UsageError, match="only the current context"):
            kbackup.restore(staging, **arguments)
    with pytest.raises(kbackup.UsageError, match="only the current context"):
        kbackup.diff(staging).plan().narrow(kinds="cm").apply()
    with pytest.raises(kbackup.UsageError, match="only the current context"):
        kbackup.diff(staging, kbackup.Cluster()).plan().apply()
    assert cli("restore", "staging", "--context", "", *OVERWRITE).status == 2
    assert "will be refused" in kbackup.restore(staging, prune=True, dry_run=True).warnings[-1]
    assert is_untouched(target, ns)
    assert not kbackup.restores(store)
    assert cli("restore", "staging", *OVERWRITE, on=target).status == 0
    assert target.names("ConfigMap", ns) == ["kube-root-ca.crt", "settings"]


def test_a_recovery_into_an_unknown_cluster_is_one_command(
    source, target, ns, save, monkeypatch, cli
):
    source.patch("ServiceAccount", ns, "default", {"imagePullSecrets": [{"name": "registry"}]})
    save("prod", cluster_name="prod")
    target.new_namespace(ns)
    monkeypatch.setenv("KUBECONFIG", str(target.kubeconfig))
    assert cli("restore", "latest", *OVERWRITE).status == 0
    assert target.get("ServiceAccount", ns, "default")["imagePullSecrets"]


def test_a_cluster_of_another_name_takes_its_context(target, ns, save, staging, cli):
    save("prod", cluster=target.cluster, cluster_name="prod")
    for cluster in (None, target.cluster):
        with pytest.raises(kbackup.UsageError, match=r"knows the target, .* as prod"):
            kbackup.restore(staging, cluster=cluster)
    assert cli("restore", "staging", on=target).status == 2
    assert is_untouched(target, ns)
    report = kbackup.restore(staging, cluster=kbackup.Cluster(context="sandbox"))
    assert actions(report, "create") == {"Secret/new"}


def test_a_cluster_that_the_store_knows_by_its_context_is_doubted_too(target, ns, save, staging):
    save(cluster=target.cluster)
    with pytest.raises(kbackup.UsageError, match=r"knows the target, .* as sandbox"):
        kbackup.restore(staging)
    assert actions(kbackup.restore(staging, cluster=target.cluster), "create") == {"Secret/new"}


def test_a_rebuilt_cluster_of_the_same_name_takes_what_it_lacks(target, ns, save, staging):
    save("rebuilt", cluster=target.cluster, cluster_name="staging")
    assert actions(kbackup.restore(staging), "create") == {"Secret/new"}


def test_the_backups_own_cluster_needs_no_naming(source, ns, save, monkeypatch):
    backup = save(cluster_name="prod")
    source.create(ns, make.config_map("added"))
    monkeypatch.setenv("KUBECONFIG", str(source.kubeconfig))
    assert actions(kbackup.restore(backup, prune=True), "delete") == {"ConfigMap/added"}


@pytest.mark.parametrize("as_tenant", [False, True])
@pytest.mark.slow_after_first
def test_two_clusters_behind_one_address_are_two(
    source, target, ns, store, save, proxy, tmp_path, as_tenant
):
    tunnel = proxy(source)
    target.new_namespace(ns)
    user = {"token": source.token}
    if as_tenant:
        user["as"] = ns
        source.tenant(tmp_path / "unused", ns), target.tenant(tmp_path / "unused", ns)
    path = source.kubeconfig_for(tmp_path / "tunnel", user, ns, server=tunnel.url)
    backup = save(kinds="secrets")
    source.create(ns, make.secret("prod-only"))
    report = kbackup.restore(backup, cluster=kbackup.Cluster(path), prune=True)

    def to_target(request):
        request.headers["Authorization"] = f"Bearer {target.token}"

    tunnel.upstream, tunnel.pool, tunnel.fault = target.server, target.pool, to_target
    with pytest.raises(kbackup.NotFoundError, match="no record"):
        kbackup.undo(store, cluster=kbackup.Cluster(path))
    with pytest.raises(kbackup.UsageError, match="was made in"):
        report.undo()
    assert target.list("Secret", ns) == []
