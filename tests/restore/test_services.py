import itertools

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import Kube, eventually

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


LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}


def node_ports(service):
    ports = [port.get("nodePort") for port in service["spec"]["ports"]]
    return [*ports, service["spec"].get("healthCheckNodePort")]


def changed_paths(backup, kube):
    found = kbackup.diff(backup, kube.cluster, kinds="services")
    return {field.path for each in found.items for field in each.fields}


def updating(backup, kube, **options):
    return kbackup.restore(backup, cluster=kube.cluster, existing="update", kinds="svc", **options)


def assert_settled(backup, kube):
    assert changed_paths(backup, kube) == set()
    assert {each.action for each in updating(backup, kube).items} == {"unchanged"}


def test_nothing_that_is_assigned_takes_what_another_asks_for(source, ns, save):
    """The ranges are so small that an assignment made too early would hit."""
    saved = source.create_many(ns, [make.service(f"s{n:02}", **LOCAL) for n in range(24)])
    source.create(ns, make.service("a-plain"))
    backup = save()

    def renumber(service):
        if service["kind"] != "Service" or service["metadata"]["name"] == "a-plain":
            return
        number, fields = int(service["metadata"]["name"][1:]), service["spec"]
        service["metadata"]["managedFields"] = []
        del service["metadata"]["uid"], fields["clusterIP"], fields["clusterIPs"]
        fields["ports"][0]["nodePort"] = 31000 + number
        fields["healthCheckNodePort"] = 31024 + number
        if number < 4:
            fields["ports"][0]["nodePort"] = 30000 + number
            fields["healthCheckNodePort"] = 30100 + number
        elif number < 8:
            del fields["ports"][0]["nodePort"], fields["healthCheckNodePort"]
            fields["clusterIP"] = "127.0.0.1" if number == 4 else ""
        elif number >= 12:
            fields["clusterIP"] = f"127.98.0.{number + 6}"

    flags = ["--service-cluster-ip-range=127.98.0.0/27", "--service-node-port-range=31000-31049"]
    with Sandbox(controllers=False, api_server_flags=flags) as sandbox:
        small = Kube(sandbox)
        report = kbackup.restore(backup, cluster=small.cluster, kinds="svc", transforms=renumber)
        for number in range(8, len(saved)):
            live = small.get("Service", ns, f"s{number:02}")
            assert node_ports(live) == [31000 + number, 31024 + number]
            assert number < 12 or live["spec"]["clusterIP"] == f"127.98.0.{number + 6}"
    assert {each.name for each in report.items if each.warnings} == {f"s0{n}" for n in range(5)}


def test_health_check_ports_come_back(source, ns, save):
    saved = source.create_many(ns, [make.service(f"s{n}", **LOCAL) for n in range(3)])
    backup = save()
    for each in saved:
        source.delete("Service", ns, each["metadata"]["name"])
    kbackup.restore(backup, cluster=source.cluster)
    assert [*map(node_ports, source.list("Service", ns))] == [*map(node_ports, saved)]
    assert_settled(backup, source)


def test_a_node_port_changed_by_hand_is_shown_and_brought_back(source, ns, save):
    saved = source.create(ns, make.service("web", type="NodePort"))
    backup = save()
    ports = [{"port": 80, "nodePort": 30000 + next(_numbers)}]
    source.patch("Service", ns, "web", {"spec": {"ports": ports}}, manager="kubectl-edit")
    assert changed_paths(backup, source) == {"spec.ports[port=80].nodePort"}
    assert kbackup.diff(save(), backup).items

    source.create(ns, make.service("squatter", saved["spec"]["ports"], type="NodePort"))
    assert (
        "allocated" in item(updating(backup, source, allow_partial=True), "Service", "web").reason
    )
    source.delete("Service", ns, "squatter")
    assert item(updating(backup, source), "Service", "web").warnings == ()
    assert spec(source, ns, "web") == saved["spec"]
    assert_settled(backup, source)


def test_ports_that_were_assigned_in_place_of_taken_ones_are_no_difference(source, ns, save):
    saved = source.create(ns, make.service("web", **LOCAL))
    backup = save()
    source.delete("Service", ns, "web")
    ports = [{"name": f"p{n}", "port": n, "nodePort": n} for n in node_ports(saved)]
    source.create(ns, make.service("squatter", ports, type="NodePort"))
    warnings = item(kbackup.restore(backup, cluster=source.cluster), "Service", "web").warnings
    assert [warning.endswith("so it has a new one") for warning in warnings] == [True, True]
    assert set(node_ports(source.get("Service", ns, "web"))).isdisjoint(node_ports(saved))
    assert_settled(backup, source)


@pytest.mark.parametrize("taken", [False, True])
def test_an_update_asks_again_for_the_ports_that_were_lost(source, ns, save, taken):
    saved = source.create(ns, make.service("web", **LOCAL))
    backup = save()
    source.patch("Service", ns, "web", {"spec": {"type": "ClusterIP"}})
    if taken:
        source.create(ns, make.service("squatter", saved["spec"]["ports"], type="NodePort"))
    assert len(item(updating(backup, source), "Service", "web").warnings) == taken
    port, health_port = node_ports(source.get("Service", ns, "web"))
    assert (port != node_ports(saved)[0], health_port) == (taken, node_ports(saved)[1])
    assert_settled(backup, source)


def test_an_address_or_family_chosen_since_the_backup_is_shown(source, ns, save):
    headless = {"clusterIP": "None", "selector": None, "ipFamilyPolicy": "SingleStack"}
    source.create(ns, make.service("web", **LOCAL), make.service("names", **headless))
    backup, number = save(), next(_numbers)
    for name in ("web", "names"):
        source.delete("Service", ns, name)
    chosen = {"clusterIP": f"127.96.0.{number}", "healthCheckNodePort": 30000 + number}
    source.create(ns, make.service("web", **chosen, **LOCAL))
    source.create(ns, make.service("names", ipFamilies=["IPv6"], **headless))
    assert changed_paths(backup, source) == {
        "spec.clusterIP",
        "spec.clusterIPs",
        "spec.healthCheckNodePort",
        "spec.ipFamilies",
    }


def test_a_headless_service_replaces_one_with_an_address(source, ns, save):
    source.create(ns, make.service("web", clusterIP="None"))
    backup = save()
    source.delete("Service", ns, "web")
    source.create(ns, make.service("web"))
    kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert spec(source, ns, "web")["clusterIPs"] == ["None"]


@pytest.mark.extended
def test_a_headless_service_without_a_selector_is_replaced_and_undone(source, ns, save, store):
    source.create(ns, make.service("web", clusterIP="None", selector=None))
    backup = save()
    source.delete("Service", ns, "web")
    source.create(ns, make.service("web"))
    with pytest.raises(kbackup.PartialError, match=r"spec\.clusterIP cannot be updated; exis"):
        kbackup.restore(backup, cluster=source.cluster, existing="update")
    later = save()
    for restored, is_headless in ((backup, True), (later, False)):
        report = kbackup.restore(restored, cluster=source.cluster, existing="replace")
        assert actions(report, "replace") == {"Service/web"}
        assert (spec(source, ns, "web")["clusterIP"] == "None") is is_headless
    kbackup.undo(store, cluster=source.cluster)
    assert spec(source, ns, "web")["clusterIP"] == "None"


@pytest.mark.extended
def test_a_headless_service_and_an_external_name_are_updated_into_each_other(source, ns, save):
    external = {"type": "ExternalName", "externalName": "example.com", "selector": None}
    source.create(ns, make.service("a", clusterIP="None"), make.service("b", **external))
    backup = save()
    for name in "ab":
        source.delete("Service", ns, name)
    source.create(ns, make.service("b", clusterIP="None"), make.service("a", **external))
    report = kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert actions(report, "update") == {"Service/a", "Service/b"}
