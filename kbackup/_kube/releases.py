"""What belongs to a Helm release, which is named as "namespace/name"."""

import re
from collections.abc import Iterable

from kbackup._base.text import some_of
from kbackup._kube.identity import Entry, ResourceType
from kbackup._kube.manifests import Manifest, each

STATEFUL_SETS = ResourceType("apps", "v1", "statefulsets", "StatefulSet", namespaced=True)
HISTORY_TYPES = (
    ResourceType("", "v1", "secrets", "Secret", namespaced=True),
    ResourceType("", "v1", "configmaps", "ConfigMap", namespaced=True),
)
"""Helm keeps a record of each revision in one of these."""

_HISTORY_IDS = frozenset(type.id for type in HISTORY_TYPES)
_NUMBERED = re.compile(r"(.+)-(?:0|[1-9][0-9]*)")
_MOST_NAMED = 20


def is_history(entry: Entry) -> bool:
    labels = entry.labels
    return labels.get("owner") == "helm" and "version" in labels and entry.type.id in _HISTORY_IDS


def newest_records(entries: Iterable[Entry]) -> dict[str, Entry]:
    """The record of each release's last revision, which is the one that Helm goes by."""
    records = sorted(filter(is_history, entries), key=revision_of)
    return {record.release: record for record in records}


def status_of(entry: Entry) -> str:
    """Such as "deployed", or "" if the object is no record of Helm's."""
    return entry.labels.get("status", "") if is_history(entry) else ""


def revision_of(record: Entry) -> int:
    version = record.labels["version"]
    return int(version) if version.isdecimal() else 0


def describe_releases(releases: Iterable[str]) -> str:
    names = sorted(releases)
    return f"the Helm release{'s' if len(names) > 1 else ''} {some_of(names, _MOST_NAMED)}"


def filters_for(releases: Iterable[str]) -> str:
    """The flags that select these releases whole."""
    pairs = [release.partition("/") for release in sorted(releases)[:_MOST_NAMED]]
    namespaces = ",".join(dict.fromkeys(namespace for namespace, _, _ in pairs))
    names = ",".join(dict.fromkeys(name for _, _, name in pairs))
    return f"-n {namespaces} --helm-release {names}"


def claim_stem(entry: Entry) -> str:
    """A claim's name without its ordinal, or "" if no StatefulSet could have made the object."""
    if entry.type.id != "persistentvolumeclaims":
        return ""
    numbered = _NUMBERED.fullmatch(entry.name)
    return numbered[1] if numbered else ""


class ReleaseClaims:
    """Tells which release a StatefulSet's claim belongs to.

    Helm does not mark these claims. A set uses whichever claim is named `TEMPLATE-SET-ORDINAL`.
    """

    def __init__(self) -> None:
        self._releases: dict[tuple[str, str], str] = {}

    def add_set(self, entry: Entry, stateful_set: Manifest) -> None:
        if not entry.release:
            return
        for template in each(stateful_set, "spec", "volumeClaimTemplates", "metadata"):
            stem = f"{template.get('name')}-{entry.name}"
            self._releases[entry.namespace, stem] = entry.release

    def release_of(self, entry: Entry) -> str:
        return self._releases.get((entry.namespace, claim_stem(entry)), "")
