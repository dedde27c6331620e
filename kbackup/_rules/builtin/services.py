"""Addresses and ports: keep what the user chose, and let the target assign the rest."""

import re
from functools import partial

from kbackup._rules.chosen import declared_spec, is_chosen, is_owned
from kbackup.rules import Manifest, Phase, Refusal, RestoreContext, dig, drop, each, rule

_HEALTH_PORT = "healthCheckNodePort"


@rule("Service")
def release_cluster_ip(service: Manifest, restore: RestoreContext) -> None:
    """Drop a Service's cluster IP, unless a user chose it.

    An assigned address is out of range in another cluster, and taken in this one.
    """
    if dig(service, "spec", "clusterIP") == "None":
        return
    keep = _has_chosen_address(service)
    if other := restore.counterpart:
        keep = _may_differ(other, "clusterIP", restore) and (keep or _has_chosen_address(other))
        # No update can make a Service headless, or the reverse.
        keep = keep or dig(other, "spec", "clusterIP") == "None"
    if not keep:
        drop(service, "spec", "clusterIPs")
        if drop(service, "spec", "clusterIP"):
            restore.note("it gets a new cluster IP")


@rule("Service")
def release_node_ports(service: Manifest, restore: RestoreContext) -> None:
    """Drop the assigned node ports of a copy.

    A recovery asks for them again, since firewalls may know them.
    """
    if restore.comparing or not restore.is_copy:
        return
    if not is_chosen(service, _HEALTH_PORT):
        drop(service, "spec", _HEALTH_PORT)
    for port in each(service, "spec", "ports"):
        if not _has_chosen_node_port(service, port):
            drop(port, "nodePort")


@rule("Service")
def ignore_assigned_node_ports(service: Manifest, restore: RestoreContext) -> None:
    """Ignore a difference in node ports if the server assigned both.

    An assigned port that only one side has is asked for again.
    """
    other = restore.counterpart
    if other is None:
        return
    spec, optional = service.get("spec") or {}, set()
    chosen = is_chosen(service, _HEALTH_PORT) or is_chosen(other, _HEALTH_PORT)
    places = [(spec, other.get("spec"), _HEALTH_PORT, chosen)]
    for port in each(spec, "ports"):
        twin = _same_port(port, other)
        chosen = _has_chosen_node_port(service, port) or _has_chosen_node_port(other, twin)
        places.append((port, twin, "nodePort", chosen))
    for holder, twin, field, chosen in places:
        other_has_one = bool(dig(twin, field))
        left_to_server = not other_has_one and "uid" not in other["metadata"]
        if restore.is_copy or left_to_server or (other_has_one and not chosen):
            drop(holder, field)
        elif not chosen:
            optional.add(holder.get(field))
    restore.on_refusal(partial(_give_up_refused_port, only=optional))


@rule("Service")
def ignore_assigned_families(service: Manifest, restore: RestoreContext) -> None:
    """Ignore `ipFamilies`, unless a user set it and the policy is not PreferDualStack."""
    if other := restore.counterpart:
        sides = service, other
        preferred = any(dig(s, "spec", "ipFamilyPolicy") == "PreferDualStack" for s in sides)
        chosen = any(is_chosen(side, "ipFamilies") for side in sides)
        if preferred or not (chosen and _may_differ(other, "ipFamilies", restore)):
            drop(service, "spec", "ipFamilies")


@rule("Service")
def ignore_dual_stack_defaults(service: Manifest, restore: RestoreContext) -> None:
    """Ignore the defaults of the fields that came with dual stack, if the other side lacks them."""
    other, spec = restore.counterpart, service.get("spec") or {}
    if other is None:
        return
    is_for_any_family = spec.get("clusterIP") == "None" and not spec.get("selector")
    # Releases differ in which of the two they give such a Service.
    defaults = ("RequireDualStack", "PreferDualStack") if is_for_any_family else ("SingleStack",)
    if spec.get("ipFamilyPolicy") in defaults and not dig(other, "spec", "ipFamilyPolicy"):
        del spec["ipFamilyPolicy"]
    if spec.get("clusterIPs") == [spec.get("clusterIP")] and not dig(other, "spec", "clusterIPs"):
        del spec["clusterIPs"]


@rule("Service")
def claim_fixed_addresses_first(service: Manifest, restore: RestoreContext) -> None:
    """Write the Services with fixed addresses and ports before the others.

    Otherwise the server could assign a value that a later Service asks for.
    """
    spec = service.get("spec") or {}
    ports = _node_ports(spec)
    if not (any(ports) or spec.get("clusterIP")):
        restore.phase = Phase.ASSIGNED_ADDRESSES
    elif restore.comparing:  # An update keeps what it does not ask for.
        restore.phase = Phase.CONFIGURATION
    elif not all(ports):
        restore.phase = Phase.ASSIGNED_PORTS
    elif not spec.get("clusterIP"):
        restore.phase = Phase.FIXED_PORTS
    if not restore.comparing:
        restore.on_refusal(_give_up_refused_port)
        restore.on_refusal(_give_up_refused_address)


def _node_ports(spec: Manifest) -> list[int | None]:
    """Return each node port that a new Service asks for, and None for each to be assigned."""
    is_balancer = spec.get("type") == "LoadBalancer"
    allocates = spec.get("type") == "NodePort" or (
        is_balancer and spec.get("allocateLoadBalancerNodePorts") is not False
    )
    ports = [p.get("nodePort") for p in each(spec, "ports") if allocates or p.get("nodePort")]
    if is_balancer and spec.get("externalTrafficPolicy") == "Local":
        ports.append(spec.get(_HEALTH_PORT))
    return ports


def _give_up_refused_port(
    service: Manifest, refusal: Refusal, only: set[int | None] | None = None
) -> str | None:
    spec = service["spec"]
    if found := re.search(r"spec\.ports\[(\d+)\]\.nodePort", " ".join(refusal.fields)):
        holder, field, meaning = spec["ports"][int(found[1])], "nodePort", "node port"
    # A health check port that is taken gives a 500, which names no field.
    elif f"spec.{_HEALTH_PORT}" in refusal.fields or "HealthCheck NodePort" in refusal:
        holder, field, meaning = spec, _HEALTH_PORT, "health check port"
    else:
        return None
    if not holder.get(field) or (only is not None and holder[field] not in only):
        return None
    return f"{meaning} {holder.pop(field)} is taken or out of range, so it has a new one"


def _give_up_refused_address(service: Manifest, refusal: Refusal) -> str | None:
    spec, refused = service["spec"], {field.partition("[")[0] for field in refusal.fields}
    if "spec.ipFamilies" in refused and spec.get("ipFamilyPolicy") != "RequireDualStack":
        families = drop(spec, "ipFamilies")
        return families and f"the target does not offer {' and '.join(families)}"
    if refused & {"spec.clusterIP", "spec.clusterIPs"} and spec.get("clusterIP") != "None":
        addresses = drop(spec, "clusterIPs") or [spec.get("clusterIP")]
        drop(spec, "clusterIP")
        chosen = ", ".join(filter(None, addresses))
        return (
            chosen and f"the chosen address {chosen} is taken or out of range, so it has a new one"
        )
    return None


def _may_differ(other: Manifest, field: str, restore: RestoreContext) -> bool:
    """Return whether a difference in the field counts.

    It does not for a copy, or against a manifest that leaves the field to the server.
    """
    return not restore.is_copy and bool("uid" in other["metadata"] or dig(other, "spec", field))


def _has_chosen_address(service: Manifest) -> bool:
    if dig(service, "spec", "clusterIP") == "None":
        return False
    return is_chosen(service, "clusterIP") or is_chosen(service, "clusterIPs")


def _has_chosen_node_port(service: Manifest, port: Manifest | None) -> bool:
    if not (port and port.get("nodePort")):
        return False
    number, protocol = _identity(port)
    declared = each(declared_spec(service), "ports")
    if any(item.get("nodePort") and _identity(item) == (number, protocol) for item in declared):
        return True
    key = f'k:{{"port":{number},"protocol":"{protocol}"}}'
    return is_owned(service, "f:ports", key, "f:nodePort")


def _same_port(port: Manifest, other: Manifest) -> Manifest | None:
    """Return the port of the other Service that has this one's number, or else its name."""
    ports = list(each(other, "spec", "ports"))
    matches = [item for item in ports if _identity(item) == _identity(port)]
    matches += [item for item in ports if item.get("name") == port.get("name")]
    return matches[0] if matches else None


def _identity(port: Manifest) -> tuple[int | None, str]:
    return port.get("port"), port.get("protocol") or "TCP"
