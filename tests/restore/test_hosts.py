"""A copy gets hosts of its own, or is held back."""

import pytest

import kbackup
from kbackup._kube.hosts import mapped_host
from kbackup._rules.builtin import hosts
from kbackup.testing import try_rule
from tests.support import make
from tests.support.checks import actions, item

NETWORKING = "networking.k8s.io/v1"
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
        held = item(plan, kind, "web")
        assert (held.action, host in held.reason, "--map-host" in held.reason) == (
            "fail",
            True,
            True,
        )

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
    assert (ran.status, source.names("Ingress", copy)) == (3, ["web"])
    assert "it would claim a.org" in ran.out
    assert "at metadata.annotations.dns" in " ".join(ran.out.split())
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
    source.create(
        copy, make.any(NETWORKING, "Ingress", "other", spec={"rules": [{"host": "a.org"}]})
    )
    unmapped = kbackup.plan(backup, existing="update", **clone)
    assert f"it would claim {host}" in item(unmapped, "Ingress", "web").reason
    assert item(unmapped, "Ingress", "other").action == "unchanged", "it has that host already"
    assert item(kbackup.plan(backup, **clone), "Ingress", "web").action == "skip"


def ingress(name, host):
    return make.any(NETWORKING, "Ingress", name, spec={"rules": [{"host": host}]})


def test_a_host_is_free_once_nothing_in_the_old_namespace_has_it(source, ns, save, tmp_path):
    source.create(ns, ingress("web", f"{ns}.example.com"))
    backup, copy = save(kinds="ing"), source.new_namespace(f"{ns}-copy")

    def planned(cluster=source.cluster, **options):
        plan = kbackup.plan(backup, cluster=cluster, **options or {"namespace_map": {ns: copy}})
        return next(each for each in plan.items if each.kind == "Ingress")

    assert planned(rename={"ing/web": "old"}).action == "fail"
    source.delete("Ingress", ns, "web")
    source.create(ns, ingress("successor", f"{ns}.example.com"))
    assert "successor" in planned().reason
    source.delete("Ingress", ns, "successor")
    moved = source.new_namespace(f"{ns}-moved")
    source.create(moved, ingress("elsewhere", f"{ns}.example.com"))
    assert f"{moved}/elsewhere" in planned().reason
    source.delete("Ingress", moved, "elsewhere")
    assert planned().action == "create"
    assert "not in this cluster" in planned().warnings[0]
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", copy))
    assert planned(tenant).action == "fail", "an original that cannot be read may be live"


def routing(kind, spec):
    kind, _, group = kind.partition(".")
    return make.any(f"{group}/v1", kind, "web", meta={"namespace": "shop"}, spec=spec)


def traefik(match):
    return {"routes": [{"match": match}]}


INGRESS, ROUTE = "Ingress.networking.k8s.io", f"HTTPRoute.{GATEWAY}"
ISTIO, TRAEFIK = "VirtualService.networking.istio.io", "IngressRoute.traefik.io"
OWN, BACKEND = {"host": "shop.a.com"}, {"defaultBackend": {}}


@pytest.mark.parametrize(
    ("kind", "spec", "unmapped", "mapped"),
    [
        (INGRESS, {"rules": [OWN], "tls": [{"hosts": ["*.a.com"]}]}, "fail", "restore"),
        (INGRESS, {"rules": [OWN, {"host": "*.a.com"}]}, "fail", "fail"),
        (INGRESS, {"rules": [OWN, {}]}, "fail", "fail"),
        (INGRESS, BACKEND, "fail", "fail"),
        (INGRESS, BACKEND | {"rules": [OWN]}, "fail", "fail"),
        (
            INGRESS,
            BACKEND | {"ingressClassName": "tailscale", "tls": [{"hosts": ["shop.a.com"]}]},
            "fail",
            "restore",
        ),
        (ROUTE, {"parentRefs": [{"name": "own"}]}, "restore", "restore"),
        (ROUTE, {"parentRefs": [{"name": "shared", "namespace": "infra"}]}, "fail", "fail"),
        (f"TCPRoute.{GATEWAY}", {"parentRefs": [{"name": "g", "namespace": "x"}]}, "fail", "fail"),
        (f"Gateway.{GATEWAY}", {"listeners": [{"port": 80}]}, "restore", "restore"),
        ("Route.route.openshift.io", OWN | {"wildcardPolicy": "Subdomain"}, "fail", "fail"),
        (ISTIO, {"hosts": ["reviews"]}, "restore", "restore"),
        (ISTIO, {"hosts": ["reviews.shop.svc.cluster.local"]}, "fail", "fail"),
        (ISTIO, {"hosts": ["api.b.com"], "exportTo": ["."]}, "restore", "restore"),
        (ISTIO, {"hosts": ["shop.a.com"], "gateways": ["infra/public"]}, "fail", "restore"),
        (ISTIO, {"hosts": ["*"], "gateways": ["infra/public"]}, "fail", "fail"),
        (
            "Gateway.networking.istio.io",
            {"servers": [{"hosts": ["./shop.a.com"]}]},
            "fail",
            "restore",
        ),
        (
            "Gateway.networking.istio.io",
            {"servers": [{"hosts": ["*/*"], "port": {}}]},
            "fail",
            "fail",
        ),
        (TRAEFIK, traefik("Host(`Shop.a.com`) && (Path(`/a`) || Path(`/b`))"), "fail", "restore"),
        (TRAEFIK, traefik("Host(`shop.a.com`) || PathPrefix(`/api`)"), "fail", "fail"),
        (TRAEFIK, traefik("Host(`shop.a.com`, `b.com`)"), "fail", "fail"),
        (TRAEFIK, traefik("HostRegexp(`^(a|b).com$`)"), "fail", "fail"),
        ("IngressRouteTCP.traefik.io", traefik("HostSNI(`*`)"), "fail", "fail"),
        ("HTTPProxy.projectcontour.io", {"virtualhost": {"fqdn": "shop.a.com"}}, "fail", "restore"),
        ("HTTPProxy.projectcontour.io", {"routes": [{}]}, "restore", "restore"),
        ("VirtualServer.k8s.nginx.org", OWN, "fail", "restore"),
        (
            "DNSEndpoint.externaldns.k8s.io",
            {"endpoints": [{"dnsName": "shop.a.com."}]},
            "fail",
            "restore",
        ),
    ],
)
def test_what_is_held_back_beside_its_original(kind, spec, unmapped, mapped):
    manifest = routing(kind, spec)
    clone = {"live": [manifest], "namespace_map": {"shop": "copy"}}
    assert try_rule(hosts, manifest, **clone).action == unmapped
    result = try_rule(hosts, manifest, host_map={"shop.a.com": "copy.a.com"}, **clone)
    assert result.action == mapped
    assert "shop.a.com" not in str(result.manifest).lower()
    assert try_rule(hosts, manifest, namespace_map={"shop": "copy"}).action == "restore"


@pytest.mark.parametrize(
    ("old", "new", "action"),
    [
        ("*.b.com", "*.a.com", "fail"),
        ("*.b.com", "*.copy.a.com", "restore"),
        ("www.b.com", "www.w.com", "fail"),
        ("www.b.com", "www.copy.w.com", "restore"),
    ],
)
def test_a_mapped_host_must_not_overlap_a_wildcard(old, new, action):
    manifest = routing(INGRESS, {"rules": [{"host": old}]})
    other = routing(ROUTE, {"hostnames": ["shop.a.com", "*.w.com"]})
    clone = {"live": [manifest, other], "namespace_map": {"shop": "copy"}, "host_map": {old: new}}
    assert try_rule(hosts, manifest, **clone).action == action


def rules(host, path="/"):
    return {"rules": [{"host": host, "http": {"paths": [{"path": path}]}}]}


@pytest.mark.parametrize(
    ("own", "place", "held", "action"),
    [
        (rules("a.com"), "other/x", rules("a.com"), "fail"),
        (rules("a.com"), "copy/x", rules("a.com"), "fail"),
        (rules("a.com", "/api"), "other/x", rules("a.com", "/(.*)"), "fail"),
        (rules("a.com", "/api"), "other/x", rules("a.com", "/shop"), "restore"),
        (rules("www.a.com"), "other/x", rules("*.a.com"), "restore"),
        (rules("old.com"), "other/x", rules("new.com"), "fail"),
        (rules("old.com"), "copy/x", rules("new.com"), "restore"),
        (BACKEND, "other/x", BACKEND, "restore"),
        (BACKEND, "other/web", BACKEND, "fail"),
    ],
)
def test_what_another_namespace_holds(own, place, held, action):
    namespace, name = place.split("/")
    holder = routing(INGRESS, held)
    holder["metadata"] |= {"namespace": namespace, "name": name}
    live = [holder, make.any("v1", "Namespace", namespace)]
    mapped = {"old.com": "new.com"} if own == rules("old.com") else {}
    clone = {"live": live, "namespace_map": {"shop": "copy"}, "host_map": mapped}
    assert try_rule(hosts, routing(INGRESS, own), **clone).action == action
