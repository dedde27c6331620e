import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item

KUSTOMIZE, HELM = "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"
DEFINITIONS = [
    make.definition("Kustomization", KUSTOMIZE, status=True),
    make.definition("HelmRelease", HELM, ["v2"], status=True),
]


def owned_by(group, namespace):
    return {f"{group}/name": "apps", f"{group}/namespace": namespace}


@pytest.fixture
def backup(source, target, ns, save):
    source.define(*DEFINITIONS)
    target.define(*DEFINITIONS)
    sources = [{"name": "git", "namespace": each} for each in (ns, "flux-system")]
    spec = {"targetNamespace": ns, "sourceRef": sources[0], "prune": True}
    source.create(
        ns,
        make.any(f"{KUSTOMIZE}/v1", "Kustomization", "apps", spec=spec),
        make.any(
            f"{HELM}/v2",
            "HelmRelease",
            "apps",
            spec={"targetNamespace": ns, "storageNamespace": ns, "chartRef": sources[1]},
        ),
        make.config_map("central", labels=owned_by(KUSTOMIZE, "flux-system") | {"a": "b"}),
        make.deployment("local", labels=owned_by(HELM, ns)),
    )
    source.set_status(f"Kustomization.{KUSTOMIZE}", ns, "apps", inventory={"entries": [{"id": ns}]})
    return save()


def test_a_copy_is_neither_pruned_nor_reconciled_onto_the_original(source, ns, backup):
    copy = f"{ns}-copy"
    given = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    report = kbackup.restore(backup, restore_status="kustomizations", **given)
    assert source.get("ConfigMap", copy, "central")["metadata"]["labels"] == {"a": "b"}
    assert source.get("Deployment", copy, "local")["metadata"]["labels"] == owned_by(HELM, copy)
    kustomization = source.get(f"Kustomization.{KUSTOMIZE}", copy, "apps")
    assert "status" not in kustomization
    assert kustomization["spec"] == {
        "targetNamespace": copy,
        "sourceRef": {"name": "git", "namespace": copy},
        "prune": True,
        "suspend": True,
    }
    assert source.get(f"HelmRelease.{HELM}", copy, "apps")["spec"] == {
        "targetNamespace": copy,
        "storageNamespace": copy,
        "releaseName": f"{ns}-apps",
        "chartRef": {"name": "git", "namespace": "flux-system"},
        "suspend": True,
    }
    assert "flux resume" in item(report, "HelmRelease", "apps").warnings[0]
    assert not actions(kbackup.plan(backup, existing="update", **given), "update")


def test_a_recovery_is_as_saved_and_flux_comes_last(target, ns, backup):
    paused = kbackup.plan(backup, cluster=target.cluster, paused=True)
    assert "suspended" in item(paused, "HelmRelease", "apps").reason
    report = kbackup.restore(backup, cluster=target.cluster)
    assert item(report, "Kustomization", "apps").wave == max(
        each.wave or 0 for each in report.items
    )
    assert not kbackup.diff(backup, target.cluster)
