"""Working out types with no cluster to ask."""

from kbackup._kube.builtin_kinds import BUILTIN_TYPES
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType, split_api_version
from kbackup._kube.manifests import Manifest, dig, each


def plural_of(kind: str) -> str:
    """The resource name of a kind, as Kubernetes guesses it."""
    word = kind.lower()
    if word.endswith("endpoints"):
        return word
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if word.endswith("y") and word[-2:-1] not in "aeou" else f"{word}s"


def builtin_catalog() -> Catalog:
    types = []
    for api_version, kinds in BUILTIN_TYPES.items():
        group, version = split_api_version(api_version)
        for text in kinds.split():
            kind, *aliases = text.lstrip("*+").split(":")
            categories = ("all",) if text[0] == "+" else ()
            types.append(
                ResourceType(
                    group,
                    version,
                    plural_of(kind),
                    kind,
                    text[0] != "*",
                    aliases=tuple(aliases),
                    categories=categories,
                )
            )
    return Catalog(types)


def defined_by(definition: Manifest) -> ResourceType | None:
    spec = definition.get("spec")
    group, kind, plural = (
        dig(spec, "group"),
        dig(spec, "names", "kind"),
        dig(spec, "names", "plural"),
    )
    version = next((v.get("name") for v in each(spec, "versions")), None) or dig(spec, "version")
    aliases, categories = (
        dig(spec, "names", field) or [] for field in ("shortNames", "categories")
    )
    if not all(
        isinstance(text, str) for text in (group, kind, plural, version, *aliases, *categories)
    ):
        return None
    namespaced = dig(spec, "scope") != "Cluster"
    return ResourceType(
        group,
        version,
        plural,
        kind,
        namespaced,
        aliases=tuple(aliases),
        categories=tuple(categories),
    )
