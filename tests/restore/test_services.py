import itertools

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually

# The lowest of both ranges, which the servers assign only when all else is taken.
_numbers = itertools.count(10)


def spec(kube, ns, name):
    return kube.get("Service", ns, name)["spec"]


def test_chosen_addresses_are_kept_and_assigned_ones_released(source, ns, save, proxy):
    number = next(_numbers)
    address, port = f"127.96.0.{number}", 30000 + number
    source.create(
        ns,
        make.service(
            "chosen", [{"port": 80, "nodePort": port}], type="NodePort", clusterIP=address
        ),
        make.service("assigned", type="NodePort"),
        make.service("headless", clusterIP="None"),
    )
    assigned = spec(source, ns, "assigned")
    backup = save()
    for name in ("chosen", "assigned", "headless"):
        source.delete("Service", ns, name)
    source.create(ns, make.service("squatter", clusterIP=assigned["clusterIP"]))
    report = kbackup.restore(backup, cluster=source.cluster)
    assert (
        spec(source, ns, "chosen")["clusterIP"],
        spec(source, ns, "chosen")["ports"][0]["nodePort"],
    ) == (address, port)
    assert spec(source, ns, "headless")["clusterIP"] == "None"
    assert spec(source, ns, "assigned")["ports"] == assigned["ports"]
    assert not [each.warnings for each in report.items if each.warnings]
    assert not actions(kbackup.plan(backup, cluster=source.cluster, existing="update"), "update")


def test_what_is_taken_or_out_of_range_is_given_up_with_a_warning(source, target, ns, save):
    number = next(_numbers)
    ports = [
        {"name": "a", "port": 80, "nodePort": 32700 + number},
        {"name": "b", "port": 81, "nodePort": 30000 + number},
    ]
    source.create(ns, make.service("web", ports, type="NodePort", clusterIP=f"127.96.0.{number}"))
    warnings = item(kbackup.restore(save(), cluster=target.cluster), "Service", "web").warnings
    assert sorted(warning.split(" is ")[0] for warning in warnings) == [
        f"node port {32700 + number}",
        f"the chosen address 127.96.0.{number}",
    ]
    assert spec(target, ns, "web")["ports"][1]["nodePort"] == 30000 + number


def test_a_clone_collides_with_nothing(source, ns, save):
    local = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
    source.create(
        ns,
        make.service("assigned", **local),
        make.service("chosen", healthCheckNodePort=30000 + next(_numbers), **local),
    )
    backup, mapping = save(), {ns: f"{ns}-copy"}
    report = kbackup.restore(backup, cluster=source.cluster, namespace_map=mapping)
    assert item(report, "Service", "assigned").warnings == ()
    assert "health check port" in item(report, "Service", "chosen").warnings[0]
    again = kbackup.plan(backup, cluster=source.cluster, namespace_map=mapping, existing="update")
    assert not actions(again, "update")


def test_fixed_ports_come_before_random_ones(source, target, ns, save):
    source.create(ns, make.service("a-plain"), make.service("z-fixed", type="NodePort"))
    plan = kbackup.plan(save(), cluster=target.cluster)
    assert item(plan, "Service", "z-fixed").wave < item(plan, "Service", "a-plain").wave


def test_dual_stack_is_given_up_only_if_it_was_optional(source, target, ns, save):
    source.create(ns, make.service("prefer"), make.service("require"))

    def as_if_dual_stack(manifest):
        if manifest["kind"] == "Service":
            policy = f"{manifest['metadata']['name'].title()}DualStack"
            manifest["spec"].update(ipFamilies=["IPv4", "IPv6"], ipFamilyPolicy=policy)

    report = kbackup.restore(
        save(), cluster=target.cluster, transforms=as_if_dual_stack, allow_partial=True
    )
    assert spec(target, ns, "prefer")["ipFamilies"] == ["IPv4"]
    assert "ipFamil" in item(report, "Service", "require").reason
    assert actions(report, "fail") == {"Service/require"}


def test_only_hand_written_endpoints_are_restored(source, target, ns, save):
    source.create(ns, make.service("selected"), make.service("manual", selector=None))
    # The server refuses loopback addresses here, so these hold none.
    source.create(ns, make.any("v1", "Endpoints", "manual", labels={"by": "hand"}))
    source.create(
        ns,
        make.any(
            "discovery.k8s.io/v1", "EndpointSlice", "by-hand", addressType="IPv4", endpoints=[]
        ),
    )
    eventually(
        lambda: (
            source.get("Endpoints", ns, "selected") and len(source.list("EndpointSlice", ns)) > 1
        )
    )
    created = actions(kbackup.restore(save(), cluster=target.cluster), "create")
    assert {each for each in created if each.startswith("Endpoint")} == {
        "Endpoints/manual",
        "EndpointSlice/by-hand",
    }
