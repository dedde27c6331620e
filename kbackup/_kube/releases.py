"""What belongs to a Helm release, which is named as "namespace/name"."""

from collections.abc import Callable, Iterable

from kbackup._base.text import some_of
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest
from kbackup._kube.pods import claim_stems, stem_of
from kbackup._kube.types.constants import CLAIMS, CONFIG_MAPS, SECRETS

HISTORY_TYPES = (SECRETS, CONFIG_MAPS)
"""The types in which Helm keeps the record of each revision."""

_HISTORY_IDS = frozenset(type.id for type in HISTORY_TYPES)
_MOST_NAMED = 20


def is_history(entry: Entry) -> bool:
    labels = entry.labels
    return labels.get("owner") == "helm" and "version" in labels and entry.type.id in _HISTORY_IDS


def is_config_map_record(key: Key) -> bool:
    """Return whether this is a record of Helm's ConfigMap driver, which Helm finds by this name."""
    return key.kind == "ConfigMap" and not key.group and key.name.startswith("sh.helm.release.v1.")


def newest_records(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Return the record of each release's last revision, which is the one that Helm goes by."""
    records = sorted(filter(is_history, entries), key=revision_of)
    return {record.release: record for record in records}


def status_of(entry: Entry) -> str:
    """Return a Helm record's status, such as "deployed", or "" for any other object."""
    return entry.labels.get("status", "") if is_history(entry) else ""


def revision_of(record: Entry) -> int:
    version = record.labels["version"]
    return int(version) if version.isdecimal() else 0


def describe_releases(releases: Iterable[str]) -> str:
    names = sorted(releases)
    return f"the Helm release{'s' if len(names) > 1 else ''} {some_of(names, _MOST_NAMED)}"


def filters_for(releases: Iterable[str]) -> str:
    """Return the flags that select these releases whole."""
    pairs = [release.partition("/") for release in sorted(releases)[:_MOST_NAMED]]
    namespaces = ",".join(dict.fromkeys(namespace for namespace, _, _ in pairs))
    names = ",".join(dict.fromkeys(name for _, _, name in pairs))
    return f"-n {namespaces} --helm-release {names}"


class ReleaseClaims:
    """Tells which release a StatefulSet's claim belongs to. Helm does not mark these claims.

    `load` gives a namespace's StatefulSets. It is called when a claim there is first asked about,
    or with `may_change` for each claim that belongs to no known set.
    """

    def __init__(
        self,
        load: Callable[[str], Iterable[tuple[Entry, Manifest]]] = lambda _: (),
        may_change: bool = False,
    ) -> None:
        self._load, self._may_change = load, may_change
        self._releases: dict[tuple[str, str], str] = {}
        self._loaded: set[str] = set()

    def add_set(self, entry: Entry, stateful_set: Manifest) -> None:
        for stem in claim_stems(stateful_set) if entry.release else ():
            self._releases[entry.namespace, stem] = entry.release

    def load(self, namespace: str) -> None:
        for entry, stateful_set in self._load(namespace):
            self.add_set(entry, stateful_set)
        self._loaded.add(namespace)

    def release_of(self, entry: Entry) -> str:
        if entry.type.id != CLAIMS.id or not (stem := stem_of(entry.name)):
            return ""
        place = entry.namespace, stem
        if place not in self._releases and (self._may_change or place[0] not in self._loaded):
            self.load(entry.namespace)
        return self._releases.get(place, "")
