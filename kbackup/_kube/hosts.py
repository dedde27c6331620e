"""Where routing objects name their hosts, and how one host maps to another."""

from collections.abc import Iterator, Mapping
from typing import Any

from kbackup._kube.manifests import Manifest, each

INGRESS = "Ingress.networking.k8s.io"
OPENSHIFT_ROUTE = "Route.route.openshift.io"

_INGRESS_PATHS = (("spec", "rules", "host"), ("spec", "tls", "hosts"))
HOST_PATHS: dict[str, tuple[tuple[str, ...], ...]] = {
    INGRESS: _INGRESS_PATHS,
    "Ingress.extensions": _INGRESS_PATHS,
    OPENSHIFT_ROUTE: (("spec", "host"),),
    **{
        f"{kind}.gateway.networking.k8s.io": (("spec", "hostnames"),)
        for kind in ("HTTPRoute", "GRPCRoute", "TLSRoute")
    },
    **dict.fromkeys(
        (
            "Gateway.gateway.networking.k8s.io",
            "ListenerSet.gateway.networking.k8s.io",
            "XListenerSet.gateway.networking.x-k8s.io",
        ),
        (("spec", "listeners", "hostname"),),
    ),
}


def host_fields(kind: str, manifest: Manifest | None) -> Iterator[tuple[Any, str | int]]:
    """Yield each place that holds a host, as a dict or list and the key within it."""
    for *path, field in HOST_PATHS[kind]:
        for holder in each(manifest, *path):
            value = holder.get(field)
            if isinstance(value, list):
                yield from ((value, at) for at, host in enumerate(value) if isinstance(host, str))
            elif value and isinstance(value, str):
                yield holder, field


def hosts_of(kind: str, manifest: Manifest | None) -> set[str]:
    return {holder[key] for holder, key in host_fields(kind, manifest)}


def is_within(host: str, pattern: str) -> bool:
    """`a.com` takes itself and every host below it; `*.a.com` only those below."""
    return host == pattern or host.endswith("." + pattern.removeprefix("*."))


def mapped_host(host: str, mapping: Mapping[str, str]) -> str:
    """Replace the host's end by the most specific mapping that takes it."""
    matching = (old for old in mapping if is_within(host, old))
    old = max(matching, key=lambda old: (old.count("."), "*" not in old), default=None)
    if old is None:
        return host
    return host.removesuffix(old.removeprefix("*")) + mapping[old].removeprefix("*")
