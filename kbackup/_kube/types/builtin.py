"""Working out types with no cluster to ask."""

from kbackup._kube.builtin_kinds import BUILTIN_TYPES
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType, is_builtin_group, split_api_version
from kbackup._kube.moved_kinds import NEW_GROUPS

CONVERT = "convert its manifest, as with `kubectl convert`, and import that"

# The kinds that were removed with no successor, each with what became of it.
_REMOVED = {
    **dict.fromkeys(
        [("policy", "PodSecurityPolicy"), ("extensions", "PodSecurityPolicy")],
        "Kubernetes 1.25 removed it, in favour of Pod Security admission",
    ),
    ("settings.k8s.io", "PodPreset"): "Kubernetes 1.20 removed it, with no successor",
    ("auditregistration.k8s.io", "AuditSink"): "Kubernetes 1.19 removed it, with no successor",
    ("admissionregistration.k8s.io", "InitializerConfiguration"): (
        "Kubernetes 1.14 removed it, in favour of admission webhooks"
    ),
    ("extensions", "ThirdPartyResource"): "Kubernetes 1.8 removed it, in favour of CRDs",
}


def plural_of(kind: str) -> str:
    """Return the resource name of a kind, as Kubernetes guesses it."""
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


def builtin_successor(group: str, kind: str) -> ResourceType | None:
    """Return the type that took over from one in `extensions`, which Kubernetes emptied."""
    if group != "extensions":
        return None
    return next((type for type in builtin_catalog() if type.kind == kind), None)


def has_no_successor(group: str, kind: str) -> bool:
    """Return whether Kubernetes removed a kind, and has nothing to convert it to."""
    return (group, kind) in _REMOVED


def why_unserved(group: str, kind: str) -> str:
    """Return why a cluster would lack a kind altogether, and what to do."""
    if has_no_successor(group, kind):
        return _REMOVED[group, kind]
    if not is_builtin_group(group):
        return "install its CRD or operator first"
    if successor := builtin_successor(group, kind):
        moved = f"Kubernetes moved it to {successor.api_version}"
        return (
            f"{moved}, and a restore converts it" if kind in NEW_GROUPS else f"{moved}; {CONVERT}"
        )
    return "it is part of Kubernetes, but absent from some releases or off by default"
