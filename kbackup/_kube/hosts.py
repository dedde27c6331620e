"""Where routing objects name their hosts, and how one host maps to another."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kbackup._kube.manifests import Manifest, dig, each

INGRESS = "Ingress.networking.k8s.io"
OPENSHIFT_ROUTE = "Route.route.openshift.io"
GATEWAY = "Gateway.gateway.networking.k8s.io"

# What comes before a slash is a namespace, as in Istio, and what follows a colon is a port.
_HOST = re.compile(r"(?<![\w:*.-])[\w*-]++(?:\.[\w*-]++)*+(?!/)")
_WHOLE = re.compile(r".+", re.DOTALL)
_TRAEFIK_HOSTS = re.compile(r"(?<=\bHost\()[^)]*|(?<=\bHostSNI\()[^)]*|(?<=\bHostHeader\()[^)]*")
_TRAEFIK_PATTERNS = re.compile(r"Host(?:SNI)?Regexp\(\s*([`\"]).*?\1")


class Traffic(NamedTuple):
    """The requests that an object asks for."""

    hosts: frozenset[str] = frozenset()
    catch_alls: frozenset[str] = frozenset()
    """Each place, such as a class or a gateway, where it takes requests without naming a host."""

    def shared_with(self, other: "Traffic") -> "Traffic":
        hosts = (own for own in self.hosts if any(_takes(own, held) for held in other.hosts))
        return Traffic(frozenset(hosts), self.catch_alls & other.catch_alls)

    def without(self, other: "Traffic") -> "Traffic":
        return Traffic(self.hosts - other.hosts, self.catch_alls - other.catch_alls)


def _takes(own: str, held: str) -> bool:
    """Return whether a host overlaps a held one. A wildcard leaves deeper subdomains free."""
    return (
        own == held
        or (own.startswith("*.") and is_within(held, own))
        or held == "*." + own.partition(".")[2]
    )


def _named(hosts: set[str], places: Iterable[str] = ("",)) -> Traffic:
    return Traffic(frozenset(hosts - {"*"}), frozenset(places if "*" in hosts else ()))


def _ingress(ingress: Manifest, hosts: set[str]) -> Traffic:
    rules = [rule.get("host") for rule in each(ingress, "spec", "rules")]
    annotated = dig(ingress, "metadata", "annotations", "kubernetes.io/ingress.class")
    name = dig(ingress, "spec", "ingressClassName") or annotated or ""
    # A wildcard under `tls` only describes a certificate.
    hosts = {host for host in hosts if host in rules or not host.startswith("*")}
    # Tailscale gives each Ingress a machine of its own, which the host under `tls` names.
    takes_any = name != "tailscale" and (has_default_backend(ingress) or not (rules and all(rules)))
    return _named(hosts | {"*"} if takes_any else hosts, [name])


def has_default_backend(ingress: Manifest) -> bool:
    """Return whether an Ingress has a default backend.

    Traefik, for one, sends that backend the requests for all hosts that no Ingress names.
    """
    return any(dig(ingress, "spec", field) is not None for field in ("defaultBackend", "backend"))


def has_other_paths(ingress: Manifest, holder: Manifest, host: str) -> bool:
    """Return whether an Ingress's paths on a host take none of the holder's requests."""
    own, held = _paths(ingress, host), _paths(holder, host)
    return bool(own and held) and not any(path.startswith(tuple(held)) for path in own)


def _paths(ingress: Manifest, host: str) -> list[str]:
    """Return the literal beginning of each path, which may be a pattern."""
    rules = (rule for rule in each(ingress, "spec", "rules") if rule.get("host") == host)
    paths = (path.get("path") or "" for rule in rules for path in each(rule, "http", "paths"))
    return [re.split(r"[^\w/-]", path)[0].rstrip("/") + "/" for path in paths]


def _openshift_route(route: Manifest, hosts: set[str]) -> Traffic:
    if host := dig(route, "spec", "host"):  # Else the subdomain counts.
        is_wild = dig(route, "spec", "wildcardPolicy") == "Subdomain"
        hosts = {host, "*." + host.partition(".")[2]} if is_wild else {host}
    return _named(hosts)


def _gateway_route(route: Manifest, hosts: set[str]) -> Traffic:
    home = route["metadata"].get("namespace")
    parents = (
        f"{parent.get('namespace') or home}/{parent.get('name')}/{parent.get('sectionName')}"
        for parent in each(route, "spec", "parentRefs")
    )
    return _named(hosts or {"*"}, parents)


def _virtual_service(service: Manifest, hosts: set[str]) -> Traffic:
    home, spec = service["metadata"].get("namespace"), service.get("spec") or {}
    gateways = spec.get("gateways") or ["mesh"]
    if gateways == ["mesh"] and spec.get("exportTo") == ["."]:  # Only its namespace sees it.
        return Traffic(catch_alls=frozenset(f"{home}/{host}" for host in hosts))
    full = {h if "." in h or h == "*" else f"{h}.{home}.svc.cluster.local" for h in hosts}
    return _named(full, (g if re.search(r"^mesh$|[/.]", g) else f"{home}/{g}" for g in gateways))


def _istio_gateway(gateway: Manifest, hosts: set[str]) -> Traffic:
    """Return an Istio Gateway's traffic. It configures its proxies in any namespace."""
    proxies = sorted((dig(gateway, "spec", "selector") or {}).items())
    ports = each(gateway, "spec", "servers", "port")
    return _named(hosts, (f"{proxies}:{port.get('number')}" for port in ports))


def _traefik_route(route: Manifest, hosts: set[str]) -> Traffic:
    rules = [str(each_.get("match") or "") for each_ in each(route, "spec", "routes")]
    hosts = hosts if all(map(_needs_a_host, rules)) else hosts | {"*"}
    named = _named(hosts, dig(route, "spec", "entryPoints") or [""])
    patterns = {found[0] for rule in rules for found in _TRAEFIK_PATTERNS.finditer(rule)}
    return named._replace(catch_alls=named.catch_alls | patterns)


def _needs_a_host(rule: str) -> bool:
    """Return whether each alternative of a Traefik rule asks for a host."""

    def reduced(expression: str) -> str:
        parts = expression.split("||")
        return "@" if all(re.search(r"(?<!!)@", part) for part in parts) else "x"

    rule, count = re.sub(r"`[^`]*`|\"[^\"]*\"|\s", "", rule), 1
    rule = re.sub(r"\bHost\w*\(,*\)", "@", rule)
    while count:
        rule, count = re.subn(r"\(([^()]*)\)", lambda found: reduced(found[1]), rule)
    return reduced(rule) == "@"


class Routing(NamedTuple):
    """How one kind asks for traffic."""

    paths: tuple[str, ...]
    """The dotted paths of the fields with hosts, below `spec`."""
    traffic: Callable[[Manifest, set[str]], Traffic] = lambda _, hosts: _named(hosts)
    parts: re.Pattern[str] = _WHOLE
    """The parts of such a field that hold hosts."""
    only_listens: bool = False
    """Whether routes attach to the kind, and share its hosts by design."""


_INGRESS = Routing(("rules.host", "tls.hosts"), _ingress)
_LISTENERS = Routing(("listeners.hostname",), only_listens=True)
ROUTING: dict[str, Routing] = {
    INGRESS: _INGRESS,
    "Ingress.extensions": _INGRESS,
    OPENSHIFT_ROUTE: Routing(("host", "subdomain"), _openshift_route),
    **{
        f"{kind}Route.gateway.networking.k8s.io": Routing(("hostnames",), _gateway_route)
        for kind in ("HTTP", "GRPC", "TLS", "TCP", "UDP")
    },
    GATEWAY: _LISTENERS,
    "ListenerSet.gateway.networking.k8s.io": _LISTENERS,
    "XListenerSet.gateway.networking.x-k8s.io": _LISTENERS,
    "VirtualService.networking.istio.io": Routing(
        ("hosts", "tls.match.sniHosts"), _virtual_service
    ),
    "Gateway.networking.istio.io": Routing(("servers.hosts",), _istio_gateway, only_listens=True),
    **{
        f"IngressRoute{protocol}.{group}": Routing(
            ("routes.match",), _traefik_route, _TRAEFIK_HOSTS
        )
        for protocol in ("", "TCP", "UDP")
        for group in ("traefik.io", "traefik.containo.us")
    },
    "HTTPProxy.projectcontour.io": Routing(("virtualhost.fqdn",)),
    "VirtualServer.k8s.nginx.org": Routing(("host",)),
    "DNSEndpoint.externaldns.k8s.io": Routing(("endpoints.dnsName",)),
}


def hosts_in(text: str) -> set[str]:
    return set(_HOST.findall(text.lower()))


def hosts_of(kind: str, manifest: Manifest | None) -> set[str]:
    return {
        host
        for holder, key in _host_fields(kind, manifest)
        for part in ROUTING[kind].parts.findall(holder[key])
        for host in hosts_in(part)
    }


def traffic_of(kind: str, manifest: Manifest | None) -> Traffic:
    return ROUTING[kind].traffic(manifest, hosts_of(kind, manifest)) if manifest else Traffic()


def map_hosts_of(kind: str, manifest: Manifest, mapping: Mapping[str, str]) -> None:
    for holder, key in _host_fields(kind, manifest):
        holder[key] = ROUTING[kind].parts.sub(lambda p: mapped_text(p[0], mapping), holder[key])


def _host_fields(kind: str, manifest: Manifest | None) -> Iterator[tuple[Any, str | int]]:
    """Yield each place that holds hosts, as a dict or list and the key within it."""
    for dotted in ROUTING[kind].paths if kind in ROUTING else ():
        *path, field = dotted.split(".")
        for holder in each(manifest, "spec", *path):
            value = holder.get(field)
            if isinstance(value, list):
                yield from ((value, at) for at, host in enumerate(value) if isinstance(host, str))
            elif value and isinstance(value, str):
                yield holder, field


def is_within(host: str, pattern: str) -> bool:
    """Return whether a pattern covers a host.

    `a.com` covers itself and every host below it, and `*.a.com` only those below.
    """
    return host == pattern or host.endswith("." + pattern.removeprefix("*."))


def mapped_host(host: str, mapping: Mapping[str, str]) -> str:
    """Replace the host's end by the most specific mapping that takes it."""
    matching = (old for old in mapping if is_within(host.lower(), old))
    old = max(matching, key=lambda old: (old.count("."), "*" not in old), default=None)
    if old is None:
        return host
    return host.lower().removesuffix(old.removeprefix("*")) + mapping[old].removeprefix("*")


def mapped_text(text: str, mapping: Mapping[str, str]) -> str:
    return _HOST.sub(lambda found: mapped_host(found[0], mapping), text)
