import pytest

from kbackup.testing import try_rule
from kbackup_plugins import calico, cilium, k3s, karpenter, longhorn
from tests.support import make

STORED, VIEW = "crd.projectcalico.org/v1", "projectcalico.org/v3"
LONGHORN = "longhorn.io/v1beta2"
OWNER = make.any("cilium.io/v2", "CiliumBGPClusterConfig", "all", meta={"uid": "1"})
AUTOMATIC = {"projectcalico.org/created-by": "calico-kube-controllers"}


def secret(name, namespace="kube-system"):
    return make.secret(name, meta={"namespace": namespace})


def budget(component):
    labels = {"longhorn.io/component": component, "longhorn.io/node": "a"}
    spec = {"selector": {"matchLabels": labels}}
    return make.any("policy/v1", "PodDisruptionBudget", "x", meta={"namespace": "l"}, spec=spec)


def of(version, kinds):
    return [make.any(version, kind, "x") for kind in kinds.split()]


@pytest.mark.parametrize(
    ("pack", "skipped", "kept"),
    [
        (
            cilium,
            [
                *of("cilium.io/v2", "CiliumEndpoint CiliumEndpointSlice CiliumIdentity CiliumNode"),
                make.any("cilium.io/v2", "CiliumBGPNodeConfig", "x", owner=OWNER),
            ],
            of("cilium.io/v2", "CiliumNetworkPolicy CiliumNodeConfig CiliumBGPNodeConfigOverride"),
        ),
        (
            calico,
            [
                *of(STORED, "IPAMBlock IPAMHandle BlockAffinity ClusterInformation"),
                *of(VIEW, "BlockAffinity ClusterInformation"),
                make.any(VIEW, "Profile", "kns.shop"),
                make.any(STORED, "HostEndpoint", "x", AUTOMATIC),
            ],
            [*of(STORED, "IPPool IPReservation HostEndpoint"), *of(VIEW, "NetworkPolicy Tier")],
        ),
        (
            karpenter,
            of("karpenter.sh/v1", "NodeClaim Machine"),
            [*of("karpenter.sh/v1", "NodePool"), *of("cluster.x-k8s.io/v1beta2", "Machine")],
        ),
        (
            longhorn,
            [*of(LONGHORN, "Node Replica Engine Orphan SystemRestore"), budget("instance-manager")],
            [*of(LONGHORN, "Volume Setting BackupTarget RecurringJob"), budget("other")],
        ),
        (
            k3s,
            [secret("a.node-password.k3s"), secret("a.node-password.rke2")],
            [secret("a.node-password.k3s", "shop"), secret("registry")],
        ),
    ],
)
def test_records_are_skipped_and_users_objects_are_not(pack, skipped, kept):
    assert [each for each in skipped if try_rule(pack, each).action != "skip"] == []
    assert [each for each in kept if try_rule(pack, each).action != "restore"] == []


@pytest.mark.parametrize("stored_name", ["deny", "default.deny"])
def test_a_calico_policy_is_restored_once(stored_name):
    view = make.any(VIEW, "GlobalNetworkPolicy", "deny")
    stored = make.any(STORED, "GlobalNetworkPolicy", stored_name)
    assert try_rule(calico, view, saved=[stored]).action == "skip"
    assert try_rule(calico, stored, saved=[view]).action == "restore"
    native = make.definition("IPPool", "projectcalico.org")
    assert try_rule(calico, view, saved=[stored], live=[native]).action == "restore"


def test_a_longhorn_volume_does_not_come_back_empty_unasked():
    meta = {"namespace": "longhorn-system", "uid": "1"}
    volume = make.any(LONGHORN, "Volume", "pvc-1", meta=meta, spec={"fromBackup": "s3://old"})
    assert try_rule(longhorn, volume).action == "fail"
    assert try_rule(longhorn, volume, live=[volume]).action == "restore"
    asked = try_rule(longhorn, volume, empty_volumes=True)
    assert "without its data" in asked.warnings[0]
    standby = volume | {"spec": {"fromBackup": "s3://old", "Standby": True}}
    assert try_rule(longhorn, standby).action == "restore"


def test_a_longhorn_volume_does_not_fail_if_its_claim_gets_another():
    volume = make.any(LONGHORN, "Volume", "pvc-1", meta={"namespace": "l", "uid": "1"})
    disk = make.volume("pvc-1", claimRef={"namespace": "shop", "name": "data"})
    for spec, action in (({"volumeName": "pvc-1"}, "fail"), ({}, "restore")):
        claim = make.claim("data", **spec)
        claim["metadata"]["namespace"] = "shop"
        assert try_rule(longhorn, volume, saved=[disk, claim]).action == action
