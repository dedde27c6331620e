"""Short ways to read results."""

import json


def contents(backup, **filters):
    """Each object as `Kind/name`, without those that every namespace has."""
    found = {f"{each['kind']}/{each['metadata']['name']}" for each in backup.objects(**filters)}
    return found - {"ConfigMap/kube-root-ca.crt", "ServiceAccount/default"}


def item(result, kind, name):
    (found,) = [each for each in result.items if (each.kind, each.name) == (kind, name)]
    return found


def actions(result, action):
    return {f"{each.kind}/{each.name}" for each in result.items if each.action == action}


def owners(manifest):
    return [each["uid"] for each in manifest["metadata"].get("ownerReferences", [])]


def uid(manifest):
    return manifest["metadata"]["uid"]


def managers(manifest):
    entries = manifest["metadata"]["managedFields"]
    return {(e["manager"], e["operation"]) for e in entries if e.get("subresource") != "status"}


def assert_unmarked(kube, namespace, *kinds):
    for kind in kinds:
        text = json.dumps(kube.list(kind, namespace))
        assert "kbackup.io/pending" not in text, kind
        assert "kbackup-pending" not in text, kind
