"""What a diff tells of applications, authors and times."""

from datetime import datetime

import pytest

import kbackup
from kbackup._kube.applications import application_of
from tests.support import make


def test_a_diff_names_only_those_who_set_what_it_shows(source, ns, save):
    helm = {"meta.helm.sh/release-name": "till", "meta.helm.sh/release-namespace": ns}
    source.create(
        ns,
        make.deployment("web"),
        make.deployment("scaled"),
        make.role("reader"),
        make.config_map("emptied", annotations=helm),
        make.config_map("gone"),
        make.config_map("going", meta={"finalizers": ["example.com/hold"]}),
    )
    source.observed("Deployment", ns, "web")
    backup = save()
    image = {"spec": {"template": {"spec": make.pod_spec("app:2")}}}
    source.patch("Deployment", ns, "web", image, manager="ci")
    source.observed("Deployment", ns, "web")  # The controller now owns a new revision number.
    source.patch("Deployment", ns, "scaled", {"spec": {"replicas": 1}}, "/scale", "scaler")
    source.patch(
        "Role", ns, "reader", {"rules": make.role("r", verbs=["list"])["rules"]}, "", "sec"
    )
    source.patch("ConfigMap", ns, "emptied", {"data": {"key": None}}, manager="remover")
    source.delete("ConfigMap", ns, "gone")
    source.delete("ConfigMap", ns, "going", wait=False)
    new = source.create(ns, make.secret("new"), manager="vault")
    going = source.get("ConfigMap", ns, "going")

    found = {item.name: item for item in kbackup.diff(backup, source.cluster).items}
    source.patch("ConfigMap", ns, "going", {"metadata": {"finalizers": None}})
    assert {name: (item.manager, item.application) for name, item in found.items()} == {
        "web": ("ci", "web"),
        "scaled": ("scaler", "scaled"),
        "reader": ("sec", None),
        "emptied": (None, "till"),
        "gone": (None, None),
        "going": (None, None),
        "new": ("vault", None),
    }
    assert found["new"].time == datetime.fromisoformat(new["metadata"]["managedFields"][0]["time"])
    assert found["going"].time == datetime.fromisoformat(going["metadata"]["deletionTimestamp"])
    assert (found["gone"].time, found["emptied"].time) == (None, None)


OWNER = make.any("example.com/v1", "Database", "orders", meta={"uid": "u"})


@pytest.mark.parametrize(
    ("manifest", "release", "expected"),
    [
        (make.config_map("c", labels={"app": "web"}), "shop/till", "till"),
        (make.config_map("c", labels={"app": "a", "app.kubernetes.io/instance": "b"}), "", "b"),
        (make.service("web"), "", "web"),
        (make.config_map("c", owner=OWNER), "", "orders"),
        (make.any("example.com/v1", "Odd", "o", spec={"selector": {"app": {"in": []}}}), "", None),
    ],
)
def test_an_application_is_a_release_a_label_or_an_owner(manifest, release, expected):
    assert application_of(manifest, release) == expected
