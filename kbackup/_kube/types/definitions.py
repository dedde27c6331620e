"""Reading the type that a CRD defines."""

from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, dig, each

_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "update", "watch")


def defined_by(definition: Manifest, wanted: str = "") -> ResourceType | None:
    """Return the type as discovery would list it, or None if the CRD is malformed or serves none.

    The type is in the `wanted` version or else in its storage version, if that is served.
    """
    spec, names = definition.get("spec"), dig(definition, "spec", "names")
    # A CRD of v1beta1 may have one version, and its subresources beside it.
    versions = list(each(spec, "versions")) or [{"name": dig(spec, "version")}]
    served = [version for version in versions if version.get("served", True)]
    served.sort(key=lambda version: (version.get("name") != wanted, not version.get("storage")))
    group, kind, plural = dig(spec, "group"), dig(names, "kind"), dig(names, "plural")
    short, categories = dig(names, "shortNames") or [], dig(names, "categories") or []
    aliases = [*short, *filter(None, [dig(names, "singular")])]
    texts = (group, kind, plural, *aliases, *categories, *(one.get("name") for one in served))
    if not (served and all(isinstance(text, str) for text in texts)):
        return None
    subresources = served[0].get("subresources") or dig(spec, "subresources")
    return ResourceType(
        group=group,
        version=served[0]["name"],
        resource=plural,
        kind=kind,
        namespaced=dig(spec, "scope") != "Cluster",
        verbs=_VERBS,
        versions=tuple(version["name"] for version in served),
        aliases=tuple(sorted(set(aliases) - {kind.lower()})),
        categories=tuple(categories),
        has_status=dig(subresources, "status") is not None,
    )
