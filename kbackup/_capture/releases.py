"""Capturing Helm releases whole, and warning where the filters split one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kbackup._base.threads import map_each
from kbackup._capture.listing import list_type
from kbackup._capture.revision import Pin
from kbackup._capture.scope import Scope
from kbackup._capture.sinks import CallbackSink
from kbackup._cluster.releases import newest_live_records
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import decode
from kbackup._kube.releases import (
    ReleaseClaims,
    describe_releases,
    filters_for,
    is_history,
    newest_records,
)
from kbackup._kube.types.constants import STATEFUL_SETS
from kbackup._model.results import Gap


def read_claims(scope: Scope, revision: str = "") -> tuple[ReleaseClaims, list[Gap]]:
    """List the StatefulSets, whatever the filters on kinds and labels say."""
    claims = ReleaseClaims()
    if not any(type.id == "persistentvolumeclaims" for type in scope.types):
        return claims, []
    # A set from a discarded try did exist, so its claims may as well be saved.
    sink = CallbackSink(lambda entry, body: claims.add_set(entry, decode(body)))
    return claims, list_type(scope, STATEFUL_SETS, revision, lambda: sink).gaps


@dataclass
class SavedReleases:
    """Which parts of each release a backup holds."""

    with_objects: set[str] = field(default_factory=set)
    records: list[Entry] = field(default_factory=list)

    def note(self, entry: Entry) -> None:
        if is_history(entry):
            self.records.append(entry)
        elif entry.labels.get("owner") != "helm":
            self.with_objects.add(entry.release)

    def update(self, other: "SavedReleases") -> None:
        self.with_objects.update(other.with_objects)
        self.records.extend(other.records)


def about_split_releases(scope: Scope, pin: Pin, saved: SavedReleases) -> list[str]:
    warnings = []
    if releases := _without_history(scope, pin, saved):
        warnings.append(
            f"The backup has objects of {describe_releases(releases)}, but not the current "
            f"history, so Helm will not know what is restored. {_advice(releases)}"
        )
    if releases := _without_objects(scope, saved):
        warnings.append(
            f"The backup has the history of {describe_releases(releases)}, but none of the "
            f"objects. {_advice(releases)}"
        )
    return warnings


def _advice(releases: Iterable[str]) -> str:
    return f"To save both, use {filters_for(releases)}, and leave no kind out."


def _without_history(scope: Scope, pin: Pin, saved: SavedReleases) -> set[str]:
    newest = newest_records(saved.records)
    whole = {r for r, record in newest.items() if scope.selection.takes_all_of(record.type)}
    whole = set() if scope.selection.filters.exclude_names else whole
    doubtful = saved.with_objects - whole
    namespaces = sorted({release.partition("/")[0] for release in doubtful} - {""})
    saved_keys = {record.key for record in saved.records}

    def check(namespace: str) -> set[str]:
        live, is_whole = newest_live_records(scope.client, namespace, pin.of)
        split = {release for release, record in live.items() if record.key not in saved_keys}
        if not is_whole:  # Helm has marked the objects, so expect it to have records too.
            split |= {r for r in doubtful - newest.keys() if r.startswith(f"{namespace}/")}
        return split & doubtful

    return set().union(*map_each(check, namespaces, scope.client.concurrency))


def _without_objects(scope: Scope, saved: SavedReleases) -> set[str]:
    filters = scope.selection.filters
    if not (filters.kinds or filters.names or filters.selector or filters.or_selectors):
        return set()
    newest = newest_records(saved.records)
    deployed = {r for r, record in newest.items() if record.labels.get("status") == "deployed"}
    return deployed - saved.with_objects
