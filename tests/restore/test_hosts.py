"""A copy gets hosts of its own, or a warning."""

import pytest

import kbackup
from kbackup._kube.hosts import mapped_host
from tests.support import make
from tests.support.checks import actions, item

GATEWAY = "gateway.networking.k8s.io"


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("a.com", "b.org"),
        ("www.a.com", "www.b.org"),
        ("*.a.com", "*.b.org"),
        ("data.com", "data.com"),
        ("shop.a.com", "copy.net"),
        ("api.shop.a.com", "api.copy.net"),
        ("w.com", "w.com"),
        ("*.w.com", "*.x.w.com"),
        ("one.two.w.com", "one.two.x.w.com"),
    ],
)
def test_the_most_specific_mapping_replaces_whole_labels(host, expected):
    mapping = {"a.com": "b.org", "shop.a.com": "copy.net", "*.w.com": "*.x.w.com"}
    assert mapped_host(host, mapping) == expected


def test_a_clone(source, ns, save, cli):
    definitions = [make.definition(kind, GATEWAY) for kind in ("HTTPRoute", "Gateway")]
    for each in definitions:
        each["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a test"}
    source.define(*definitions)
    host = "shop.example.com"
    ingress = {"rules": [{"host": host}], "tls": [{"hosts": [host, "*.example.com"]}]}
    source.create(
        ns,
        make.any("networking.k8s.io/v1", "Ingress", "web", spec=ingress),
        make.any("networking.k8s.io/v1", "Ingress", "other", spec={"rules": [{"host": "a.org"}]}),
        make.any(
            f"{GATEWAY}/v1", "HTTPRoute", "web", None, {"dns": host}, spec={"hostnames": [host]}
        ),
        make.any(f"{GATEWAY}/v1", "Gateway", "web", spec={"listeners": [{"hostname": host}, {}]}),
    )
    backup, copy = save("nightly"), f"{ns}-copy"
    clone = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    plan = kbackup.plan(backup, **clone)
    for kind in ("Ingress", "HTTPRoute", "Gateway"):
        assert f"{host} as the original does" in item(plan, kind, "web").warnings[0]

    command = ["restore", "nightly", "--map-namespace", f"{ns}:{copy}", "--map-host"]
    for wrong, message in [
        ("shop.exmaple.com=a.test", f"'{host}'"),
        ("*.example.com=a.test", "wildcards"),
        ("example.com=https://a.test", "not a lower-case host"),
    ]:
        ran = cli(*command, wrong, on=source)
        assert (ran.status, message in ran.err) == (2, True), ran.err
    assert source.get("Namespace", None, copy) is None

    ran = cli(*command, "example.com=copy.test", on=source)
    assert (ran.status, ran.out.count("as the original does")) == (0, 1)
    assert "it claims a.org" in ran.out
    assert "annotation dns still names the old host" in ran.out
    new = "shop.copy.test"
    assert source.get("Ingress", copy, "web")["spec"] == {
        "rules": [{"host": new}],
        "tls": [{"hosts": [new, "*.copy.test"]}],
    }
    assert source.get(f"HTTPRoute.{GATEWAY}", copy, "web")["spec"] == {"hostnames": [new]}
    listeners = source.get(f"Gateway.{GATEWAY}", copy, "web")["spec"]["listeners"]
    assert listeners == [{"hostname": new}, {}]
    assert source.get("Ingress", ns, "web")["spec"] == ingress
    again = kbackup.plan(backup, host_map={"example.com": "copy.test"}, existing="update", **clone)
    assert actions(again, "update") == set()
    unmapped = kbackup.plan(backup, existing="update", **clone)
    assert f"{host} as the original does" in item(unmapped, "Ingress", "web").warnings[0]
    assert item(unmapped, "Ingress", "other").warnings == (), "it has that host already"
    assert item(kbackup.plan(backup, **clone), "Ingress", "web").warnings == ()
