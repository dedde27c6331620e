"""Ingresses and EndpointSlices of v1beta1."""

from kbackup._kube.conversion.editing import fill, part
from kbackup._kube.manifests import Manifest, drop, each

HOSTNAME = "kubernetes.io/hostname"


def ingress_from_v1beta1(ingress: Manifest) -> None:
    if (default := drop(ingress, "spec", "backend")) is not None:
        ingress["spec"]["defaultBackend"] = default
        _nest_service(default)
    for path in each(ingress, "spec", "rules", "http", "paths"):
        fill(path, pathType="ImplementationSpecific")
        _nest_service(part(path, "backend"))


def _nest_service(backend: Manifest) -> None:
    name, port = backend.pop("serviceName", None), backend.pop("servicePort", None)
    # Beside a `resource`, a server writes the port as 0.
    if name or port:
        field = "name" if isinstance(port, str) else "number"
        backend["service"] = {"name": name, "port": {field: port} if port else {}}


def slice_from_v1beta1(slice: Manifest) -> None:
    for endpoint in each(slice, "endpoints"):
        topology = endpoint.pop("topology", None) or {}
        if zone := topology.pop("topology.kubernetes.io/zone", None):
            endpoint["zone"] = zone
        if topology.get(HOSTNAME) == endpoint.get("nodeName"):
            topology.pop(HOSTNAME, None)
        if topology:
            endpoint["deprecatedTopology"] = topology
    if slice.get("addressType") == "IP":  # The first release had one type for both families.
        addresses = [one for end in each(slice, "endpoints") for one in end.get("addresses") or ()]
        slice["addressType"] = "IPv6" if any(":" in one for one in addresses) else "IPv4"
