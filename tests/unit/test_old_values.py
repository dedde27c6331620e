"""What counts as a mention of the old side of a mapping."""

import pytest

from kbackup._restore.plan.mentions import paths_of
from kbackup._restore.plan.old_values import (
    class_leftover,
    host_leftover,
    image_leftover,
    name_leftover,
)

REGISTRY = image_leftover("old.io/", ["mirror.io/old.io/"])
WORD = image_leftover("nginx", ["nginx-hardened"])
CLASS = class_leftover("standard")
HOST = host_leftover("a.com", {"a.com": "copy.a.com"})
SERVICE = name_leftover("Service", "db")


@pytest.mark.parametrize(
    ("leftover", "spec", "counts"),
    [
        (REGISTRY, {"registry": "old.io"}, True),
        (REGISTRY, {"args": ["--sidecar=old.io/proxy:1"]}, True),
        (REGISTRY, {"url": "oci://old.io/charts"}, True),
        (REGISTRY, {"image": "mirror.io/old.io/app:1"}, False),
        (REGISTRY, {"image": "gold.io/app", "other": "old.iot/app"}, False),
        (REGISTRY, {"ref": {"apiVersion": "old.io/v1"}}, False),
        (WORD, {"image": {"repository": "nginx"}}, True),
        (WORD, {"env": [{"name": "PROXY_IMAGE", "value": "nginx"}]}, True),
        (WORD, {"template": "image: nginx:1.27"}, True),
        (WORD, {"image": "nginx-hardened:1", "app": "nginx", "upstream": "nginx:80"}, False),
        (CLASS, {"env": [{"name": "STORAGE_CLASS", "value": "standard"}]}, True),
        (CLASS, {"values": "storageClassName: standard\n"}, True),
        (CLASS, {"hard": {"standard.storageclass.storage.k8s.io/requests.storage": "1"}}, True),
        (CLASS, {"ingressClassName": "standard", "storageClass": "standard-rwo"}, False),
        (HOST, {"dnsNames": ["*.a.com"]}, True),
        (HOST, {"url": "https://www.a.com/login"}, True),
        (HOST, {"host": "www.copy.a.com", "other": "data.com", "apiVersion": "a.com/v1"}, False),
        (SERVICE, {"backendRef": {"kind": "Service", "name": "db"}}, True),
        (SERVICE, {"serviceName": "db"}, True),
        (SERVICE, {"serviceAccountName": "db", "name": "db"}, False),
    ],
)
def test_a_mention(leftover, spec, counts):
    body = {"apiVersion": "v1", "kind": "Thing", "metadata": {}, "spec": spec}
    assert bool(paths_of(leftover, body)) == counts
