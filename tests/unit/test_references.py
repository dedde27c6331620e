import pytest

from kbackup._kube.grants import grantees
from kbackup._kube.manifests import kind_of
from kbackup._kube.references import references
from tests.support import make
from tests.support.planning import decided, stored

WINDOWS = {"windowsOptions": {"gmsaCredentialSpecName": "x"}}
BUCKET = {"apiGroup": "example.com", "kind": "Bucket", "name": "x"}
PARAMETERS = {"apiGroup": "elbv2.k8s.aws", "kind": "IngressClassParams", "name": "x"}
ATTRIBUTES = {"spec": {"volumeAttributesClassName": "x"}}
SERVICE_METRIC = {
    "object": {"describedObject": {"apiVersion": "v1", "kind": "Service", "name": "x"}}
}


def of(kind, **spec):
    kind, _, group = kind.partition(".")
    return make.any(f"{group}/v1".lstrip("/"), kind, "own", spec=spec)


def with_volume(**source):
    return of("Pod", volumes=[source])


def devices(**request):
    return of("ResourceClaim.resource.k8s.io", devices={"requests": [request]})


@pytest.mark.parametrize(
    ("manifest", "target"),
    [
        (of("PersistentVolume", **ATTRIBUTES["spec"]), "VolumeAttributesClass x"),
        (of("StatefulSet.apps", volumeClaimTemplates=[ATTRIBUTES]), "VolumeAttributesClass x"),
        (with_volume(ephemeral={"volumeClaimTemplate": ATTRIBUTES}), "VolumeAttributesClass x"),
        (with_volume(cinder={"secretRef": {"name": "x"}}), "Secret shop/x"),
        (with_volume(glusterfs={"endpoints": "x"}), "Endpoints shop/x"),
        (
            with_volume(projected={"sources": [{"clusterTrustBundle": {"name": "x"}}]}),
            "ClusterTrustBundle x",
        ),
        (of("Pod", resourceClaims=[{"resourceClaimName": "x"}]), "ResourceClaim shop/x"),
        (
            of("Pod", resourceClaims=[{"resourceClaimTemplateName": "x"}]),
            "ResourceClaimTemplate shop/x",
        ),
        (of("Pod", securityContext=WINDOWS), "GMSACredentialSpec x"),
        (of("Pod", initContainers=[{"securityContext": WINDOWS}]), "GMSACredentialSpec x"),
        (devices(firstAvailable=[{"deviceClassName": "x"}]), "DeviceClass x"),
        (devices(deviceClassName="x"), "DeviceClass x"),
        (of("PersistentVolumeClaim", dataSourceRef=BUCKET), "Bucket shop/x"),
        (of("PersistentVolumeClaim", dataSource=BUCKET, volumeName="x"), "PersistentVolume x"),
        (of("Ingress.networking.k8s.io", defaultBackend={"resource": BUCKET}), "Bucket shop/x"),
        (of("IngressClass.networking.k8s.io", parameters=PARAMETERS), "IngressClassParams x"),
        (of("HorizontalPodAutoscaler.autoscaling", metrics=[SERVICE_METRIC]), "Service shop/x"),
        (
            of("FlowSchema.flowcontrol.apiserver.k8s.io", priorityLevelConfiguration={"name": "x"}),
            "PriorityLevelConfiguration x",
        ),
        (
            of("MutatingAdmissionPolicyBinding.admissionregistration.k8s.io", policyName="x"),
            "MutatingAdmissionPolicy x",
        ),
    ],
)
def test_a_field_names_its_object(manifest, target):
    manifest["metadata"]["namespace"] = "shop"
    assert [str(each.target) for each in references(kind_of(manifest), manifest)] == [target]


def test_constraints_name_accounts_and_whole_namespaces():
    users = ["system:serviceaccount:shop:web", "alice"]
    groups = ["system:serviceaccounts:till", "system:serviceaccounts", "system:authenticated"]
    found = grantees({"users": users, "groups": groups})
    assert list(map(str, found)) == ["ServiceAccount shop/web", "Namespace till"]


def test_an_aggregated_role_that_nothing_feeds_warns():
    rule = {"clusterRoleSelectors": [{"matchLabels": {"feeds": "top"}}]}
    top = stored(make.role("top", "ClusterRole", aggregationRule=rule))
    leaf = stored(make.role("leaf", "ClusterRole", labels={"feeds": "top"}))
    assert "grants nothing" in str(decided(top).warnings)
    assert decided(top, live=[leaf]).warnings == ()
    assert [key.name for key in decided(top, saved=[leaf]).relations.needs] == ["leaf"]


def test_pods_that_on_delete_had_not_updated_are_warned_of():
    workload = make.workload("StatefulSet", "db", 3, spec={"updateStrategy": {"type": "OnDelete"}})
    workload["status"] = {"replicas": 3, "updatedReplicas": 1}
    assert "2 of its 3 Pods ran an older template" in str(decided(stored(workload)).warnings)


def test_a_partition_that_cannot_hold_its_pods_again_is_warned_of():
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}
    workload = stored(make.workload("StatefulSet", "db", 3, spec={"updateStrategy": strategy}))
    saved = workload | {"status": {"currentRevision": "db-old", "updateRevision": "db-new"}}
    live = workload | {"status": {"currentRevision": "db-new", "updateRevision": "db-new"}}
    assert "no longer does" in str(decided(saved, live).warnings)
    assert "without --paused" in str(decided(saved, paused=True).warnings)
    assert decided(saved, saved).warnings == ()
