import pytest

from kbackup._restore.plan.mentions import leftover_mentions

OLD = "monitoring"


def warnings_for(**fields):
    body = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Thing", "metadata": {}, **fields}
    return leftover_mentions(body, [OLD])


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"rules": [{"apiGroups": ["monitoring.coreos.com"]}]},
        {"spec": {"targetRef": {"group": "monitoring.coreos.com", "name": OLD}}},
        {"metadata": {"finalizers": ["monitoring.coreos.com/cleanup"]}},
        {"metadata": {"managedFields": [{"manager": OLD}]}},
        {"metadata": {"labels": {"app": OLD, "monitoring.example.com/tier": "x"}}},
        {"spec": {"selector": {"matchExpressions": [{"key": "monitoring.example.com/tier"}]}}},
        {"spec": {"serviceAccountName": OLD, "containers": [{"image": "monitoring/agent"}]}},
        {"spec": {"args": ["--reloader=quay.io/monitoring/reloader:v1"]}},
        {"spec": {"volumeMounts": [{"name": OLD, "mountPath": "/etc/monitoring"}]}},
        {"data": {"rule.yaml": "apiVersion: monitoring.coreos.com/v1\n"}},
    ],
)
def test_what_is_only_called_like_the_namespace_is_no_leftover(fields):
    assert warnings_for(**fields) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"data": {"url": "db.monitoring.svc"}},
        {"data": {"url": "db.monitoring.svc.cluster.local/metrics"}},
        {"data": {"url": "db.monitoring/metrics"}},
        {"data": {"url": "db.monitoring:5432/app:rw"}},
        {"data": {"url": "https://monitoring.example.com/"}},
        {"data": {"name": OLD}},
        {"data": {"rule.yaml": "apiVersion: monitoring.coreos.com/v1\nnamespace: monitoring"}},
        {"spec": {"externalName": "db.monitoring.svc.cluster.local"}},
        {"spec": {"env": [{"name": "WATCHED", "value": OLD}]}},
        {"spec": {"expr": 'up{namespace="monitoring"}'}},
        {"spec": {"namespaceSelector": {"matchLabels": {"name": OLD}}}},
        {"spec": {"target": {"kind": "Namespace", "name": OLD}}},
        {"metadata": {"labels": {"release-namespace": OLD}}},
        {"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "monitoring/ca"}}},
        {"subjects": [{"name": "system:serviceaccount:monitoring:robot"}]},
    ],
)
def test_a_reference_to_the_namespace_is_a_leftover(fields):
    (warning,) = warnings_for(**fields)
    assert warning.startswith(f"it still mentions 'monitoring' at {next(iter(fields))}")
    assert "apiVersion" not in warning
