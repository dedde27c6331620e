"""Explaining why each key that was not imported was left out."""

from collections.abc import Iterator

from kbackup._base.text import counted
from kbackup._capture.related import related_rounds
from kbackup._capture.scope import Scope, is_left_out_with_secrets
from kbackup._importing.etcd.ledger import Fate, Ledger, LedgerRow
from kbackup._importing.etcd.paths import Place
from kbackup._importing.etcd.snapshot import NOT_SELECTED, ONLY_WHEN_NAMED, Snapshot
from kbackup._kube.identity import Key, ResourceType, is_builtin_group
from kbackup._model.results import Gap, hides
from kbackup._model.selection import EXCLUDE_LABEL, opted_out

# A whole cluster has some of these, so a database without any does not keep the type.
_IN_EVERY_CLUSTER = ("configmaps", "services")


class Account:
    """Settles the keys that a capture did not take, and reports on all keys."""

    def __init__(self, snapshot: Snapshot, scope: Scope, release: str) -> None:
        self._snapshot, self._ledger = snapshot, snapshot.ledger
        self._scope, self._selection, self._release = scope, scope.selection, release
        self._may_be_needed = {type.id for types in related_rounds(scope) for type in types}

    def close(self, failed_lists: list[Gap]) -> list[Gap]:
        """Give every key its fate, and return the gaps that are not yet among `failed_lists`."""
        for row in self._ledger.waiting():
            self._ledger.settle([row.key], *self._fate_of(row, failed_lists))
        for row in self._ledger.gaps():
            if reason := self._why_unwanted(row.place):
                self._ledger.settle([row.key], "left out", reason)
        return [*self._counted_gaps(), *self._absent_types()]

    def _fate_of(self, row: LedgerRow, failed_lists: list[Gap]) -> tuple[Fate, str]:
        place = row.place
        type = self._scope.catalog.by_id(place.type_id)
        if type is None and is_builtin_group(place.group):
            return "gap", f"of a kind that Kubernetes {self._release} does not serve"
        if type is None:
            return "gap", "of a kind that no CRD in the snapshot serves"
        if any(hides(gap, type, place.namespace) for gap in failed_lists):
            return "gap", ""
        labels = self._scope.namespaces.get(place.namespace, {})
        if reason := self._why_unwanted(place):
            return "left out", reason
        if not (self._selection.takes_all_of(type) and self._wants_namespace_of(place)):
            return "left out", NOT_SELECTED
        if opted_out(labels) or EXCLUDE_LABEL.encode() in self._snapshot.value(row.key):
            return "left out", f"excluded by the label {EXCLUDE_LABEL}"
        return "gap", "not returned by the API server that decoded the snapshot"

    def _wants_namespace_of(self, place: Place) -> bool:
        name = place.name if place.type_id == "namespaces" else place.namespace
        return not name or self._selection.wants_namespace(name)

    def _why_unwanted(self, place: Place) -> str:
        """Return why a backup would not have taken the object anyway, if that is certain."""
        selection = self._selection
        is_unread = place.type_id == "namespaces" and place.name not in self._scope.namespaces
        if is_unread and selection.filters.namespace_selector:
            return ""  # Its labels might have matched.
        if not self._wants_namespace_of(place):
            return NOT_SELECTED
        if opted_out(self._scope.namespaces.get(place.namespace, {})):
            return f"excluded by the label {EXCLUDE_LABEL}"
        type = self._scope.catalog.by_id(place.type_id)
        if type is None:
            return "" if self._may_want_unserved(place) else NOT_SELECTED
        key = Key(type.group, type.kind, place.namespace, place.name)
        if is_left_out_with_secrets(key, selection) or selection.excludes(key):
            return NOT_SELECTED
        if selection.collects(type) or type.id in self._may_be_needed:
            return ""
        return ONLY_WHEN_NAMED if selection.wants_type(type) else NOT_SELECTED

    def _may_want_unserved(self, place: Place) -> bool:
        selection = self._selection
        # A key that could not be read may not have told its namespace.
        is_namespaced = bool(place.namespace or not place.name)
        type = ResourceType(place.group, "", place.resource, "", is_namespaced)
        if selection.filters.kinds:
            return selection.may_want_group(place.group)
        return selection.wants_type(type) and selection.may_want_group(place.group)

    def _counted_gaps(self) -> Iterator[Gap]:
        for place, _, reason, count in self._ledger.tallies():
            if reason:
                which = place.name if count == 1 and place.name else counted(count, "object")
                yield Gap(
                    group=place.group,
                    resource=place.resource,
                    namespace=place.namespace or None,
                    reason=f"{which}, {reason}",
                )

    def _absent_types(self) -> Iterator[Gap]:
        reason = "none are in the snapshot, so the cluster keeps them in another etcd"
        for type in self._scope.types if self._snapshot.has_system_namespace else ():
            if type.id in _IN_EVERY_CLUSTER and not self._ledger.has(type.id):
                yield Gap(group=type.group, resource=type.resource, reason=reason)


def summary(ledger: Ledger, revision: int) -> str:
    """Return a one-sentence summary whose numbers add up to all keys."""
    totals = ledger.totals()
    parts = [f"{totals.get(('imported', ''), 0):,} imported"]
    parts += [f"{count:,} in gaps" for (fate, _), count in totals.items() if fate == "gap"]
    left_out = [f"{count:,} {why}" for (fate, why), count in totals.items() if fate == "left out"]
    keys = counted(sum(totals.values()), "key")
    text = f"The snapshot has {keys} at revision {revision}: {' and '.join(parts)}."
    return f"{text} Left out: {'; '.join(left_out)}." if left_out else text
