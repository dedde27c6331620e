"""Finding out which types a cluster serves."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kbackup._base.errors import ClusterError
from kbackup._base.threads import map_each
from kbackup._cluster.errors import ApiError
from kbackup._cluster.transport import JSON, Transport
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType

_AGGREGATED = ",".join(
    f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


@dataclass
class _GroupVersion:
    group: str
    version: str
    types: list[ResourceType] = field(default_factory=list)
    failure: str = ""


def discover(transport: Transport) -> Catalog:
    roots = map_each(lambda path: _get(transport, path, f"{_AGGREGATED},{JSON}"), _ROOTS, 2)
    served: list[_GroupVersion] = []
    for root in roots:
        aggregated = root.get("kind") == "APIGroupDiscoveryList"
        served += _from_aggregated(root) if aggregated else _walk(transport, root)
    # Versions come best first, and the preferred one can lack kinds.
    best: dict[str, ResourceType] = {}
    for type in (type for each in served for type in each.types):
        first = best.get(type.id, type)
        best[type.id] = msgspec.structs.replace(first, versions=(*first.versions, type.version))
    return Catalog(best.values(), {each.group: each.failure for each in served if each.failure})


_ROOTS = ("/api", "/apis")


def _get(transport: Transport, path: str, accept: str = JSON) -> dict[str, Any]:
    body = transport.request("GET", path, accept=accept).body
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:
        address = transport.connection.server + path
        raise ClusterError(f"{address} does not answer like a Kubernetes API server.") from None


def _from_aggregated(root: dict[str, Any]) -> Iterator[_GroupVersion]:
    for group in root.get("items") or ():
        name = group["metadata"].get("name", "")
        for version in group.get("versions") or ():
            found = _GroupVersion(name, version["version"])
            if version.get("freshness") == "Stale":
                found.failure = f"the API {name}/{found.version} is not answering"
                yield found
                continue
            for resource in version.get("resources") or ():
                subresources = [each["subresource"] for each in resource.get("subresources") or ()]
                flat = {
                    **resource,
                    "name": resource["resource"],
                    "singularName": resource.get("singularResource"),
                    "kind": (resource.get("responseKind") or {}).get("kind"),
                    "namespaced": resource.get("scope") == "Namespaced",
                }
                if flat["kind"]:
                    found.types.append(_type(found, flat, "status" in subresources))
            yield found


def _walk(transport: Transport, root: dict[str, Any]) -> list[_GroupVersion]:
    """Discover types in the older way, with one request for each version of each group."""
    wanted = [_GroupVersion("", version) for version in root.get("versions") or ()]
    for group in root.get("groups") or ():
        preferred = (group.get("preferredVersion") or {}).get("version")
        names = sorted(
            (each["version"] for each in group["versions"]), key=lambda v: v != preferred
        )
        wanted += [_GroupVersion(group["name"], name) for name in names]
    return map_each(lambda each: _filled(transport, each), wanted, transport.concurrency)


def _filled(transport: Transport, found: _GroupVersion) -> _GroupVersion:
    path = f"/apis/{found.group}/{found.version}" if found.group else f"/api/{found.version}"
    try:
        resources = _get(transport, path).get("resources") or []
    except ApiError as error:
        found.failure = f"the API {found.group}/{found.version} is not answering: {error}"
        return found
    names = {resource["name"] for resource in resources}
    found.types = [
        _type(found, resource, f"{resource['name']}/status" in names)
        for resource in resources
        if "/" not in resource["name"]
    ]
    return found


def _type(where: _GroupVersion, resource: dict[str, Any], has_status: bool) -> ResourceType:
    aliases = {resource.get("singularName"), *(resource.get("shortNames") or ())}
    return ResourceType(
        group=where.group,
        version=where.version,
        resource=resource["name"],
        kind=resource["kind"],
        namespaced=resource["namespaced"],
        verbs=tuple(sorted(resource.get("verbs") or ())),
        aliases=tuple(sorted(filter(None, aliases - {resource["kind"].lower()}))),
        categories=tuple(resource.get("categories") or ()),
        has_status=has_status,
    )
