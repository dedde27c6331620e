"""Addresses and ports: keep what the user chose, and let the target assign the rest."""

import json
import re

from kbackup._kube.manifests import LAST_APPLIED
from kbackup.rules import Manifest, Phase, RestoreContext, dig, drop, each, rule


@rule("Service")
def release_cluster_ip(service: Manifest, restore: RestoreContext) -> None:
    """An assigned address is out of range in another cluster, and taken in this one."""
    if dig(service, "spec", "clusterIP") == "None":
        return
    original = _original(service, restore)
    chosen = _chose(original, "clusterIP") or _chose(original, "clusterIPs")
    if not chosen or (restore.comparing and restore.is_copy):
        drop(service, "spec", "clusterIPs")
        if drop(service, "spec", "clusterIP"):
            restore.note("it gets a new cluster IP")


@rule("Service")
def release_node_ports(service: Manifest, restore: RestoreContext) -> None:
    """Firewalls may know an assigned port, so a recovery asks for it again. A copy must not."""
    original, copy = _original(service, restore), restore.is_copy
    ignore_chosen = restore.comparing and copy
    if ignore_chosen or not _chose(original, "healthCheckNodePort"):
        drop(service, "spec", "healthCheckNodePort")
    if not (restore.comparing or copy):
        return
    for port in each(service, "spec", "ports"):
        if ignore_chosen or not _chose_node_port(original, port):
            drop(port, "nodePort")


@rule("Service")
def claim_fixed_addresses_first(service: Manifest, restore: RestoreContext) -> None:
    """A random port must not take one that a later Service asks for by number."""
    spec = service.get("spec", {})
    fixed_ports = any("nodePort" in port for port in each(spec, "ports"))
    if not (fixed_ports or "clusterIP" in spec or "healthCheckNodePort" in spec):
        restore.phase = Phase.ASSIGNED_ADDRESSES
    restore.on_refusal(_give_up_refused_address)
    if restore.comparing:
        drop(spec, "ipFamilies")


def _give_up_refused_address(service: Manifest, message: str) -> str | None:
    spec = service["spec"]
    if found := re.search(r"spec\.ports\[(\d+)\]\.nodePort", message):
        port = drop(spec["ports"][int(found[1])], "nodePort")
        return port and f"node port {port} is taken or out of range, so it has a new one"
    if "HealthCheck NodePort" in message or "spec.healthCheckNodePort" in message:
        port = drop(spec, "healthCheckNodePort")
        return port and f"health check port {port} is taken or out of range, so it has a new one"
    if "spec.ipFamilies" in message and spec.get("ipFamilyPolicy") != "RequireDualStack":
        families = drop(spec, "ipFamilies")
        return families and f"the target does not offer {' and '.join(families)}"
    if "spec.clusterIP" in message and spec.get("clusterIP") != "None":
        addresses = drop(spec, "clusterIPs") or [spec.get("clusterIP")]
        drop(spec, "clusterIP")
        chosen = ", ".join(filter(None, addresses))
        return (
            chosen and f"the chosen address {chosen} is taken or out of range, so it has a new one"
        )
    return None


def _original(service: Manifest, restore: RestoreContext) -> Manifest:
    """Return the Service whose choices count. Both sides of a comparison go by the saved one."""
    if restore.comparing:
        return restore.saved("Service", restore.source.name) or service
    return service


def _declared(service: Manifest) -> Manifest | None:
    """The spec as the user wrote it, where that is on record."""
    if "uid" not in service["metadata"]:
        return service.get("spec")
    try:
        spec: Manifest = json.loads(service["metadata"]["annotations"][LAST_APPLIED])["spec"]
    except (KeyError, TypeError, ValueError):
        return None
    return spec


def _owned(service: Manifest) -> list[Manifest]:
    """The spec's fields that each manager owns. No manager owns what the server assigned."""
    return list(each(service, "metadata", "managedFields", "fieldsV1", "f:spec"))


def _chose(service: Manifest, field: str) -> bool:
    return bool(dig(_declared(service), field)) or any(f"f:{field}" in f for f in _owned(service))


def _chose_node_port(service: Manifest, port: Manifest) -> bool:
    number, protocol = port.get("port"), port.get("protocol", "TCP")
    key = f'k:{{"port":{number},"protocol":"{protocol}"}}'
    declared = each(_declared(service), "ports")
    return any(each.get("nodePort") and each.get("port") == number for each in declared) or any(
        dig(fields, "f:ports", key, "f:nodePort") is not None for fields in _owned(service)
    )
