"""Looking at the target as it will be once the plan is applied."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._kube.addons import ADDON_WORKLOADS
from kbackup._kube.identity import NAMESPACE, Key, ResourceType
from kbackup._kube.manifests import Manifest, dig, each, encode, key_of
from kbackup._kube.types.constants import NODES
from kbackup._restore.plan.steps.protocol import Decisions, PlanInputs
from kbackup._restore.types import Create, Decision, Resume, Update, with_bodies
from kbackup._rules.engine import Prepared


class Outlook:
    """Finds objects as the plan writes them, or else as they are live."""

    def __init__(self, decisions: Decisions, inputs: PlanInputs) -> None:
        self._inputs, self._live = inputs, inputs.engine.inputs.live
        self._decisions = decisions
        self.namespace_labels = cache(self._namespace_labels)

    @cached_property
    def _written(self) -> dict[str, dict[Key, Decision]]:
        written: dict[str, dict[Key, Decision]] = defaultdict(dict)
        for decision in self._decisions.values():
            if isinstance(decision, Create | Resume | Update):
                written[decision.type.qualified_kind][decision.key] = decision
        return written

    def writes(self, *kinds: str) -> list[Decision]:
        """Return the decisions that give objects of these kinds their saved contents."""
        return [decision for kind in kinds for decision in self._written.get(kind, {}).values()]

    @property
    def all_writes(self) -> list[Decision]:
        return self.writes(*self._written)

    @cached_property
    def places(self) -> set[tuple[ResourceType, str]]:
        """Each type and namespace that the plan writes to."""
        return {(decision.type, decision.key.namespace) for decision in self.all_writes}

    def write_of(self, key: Key) -> Decision | None:
        return self._written.get(key.qualified_kind, {}).get(key)

    def prepared(self, decisions: Sequence[Decision]) -> Iterator[tuple[Decision, Prepared]]:
        """Yield what each of these decisions writes."""
        by_source = {decision.candidate.entry.key: decision for decision in decisions}
        candidates = (decision.candidate for decision in decisions)
        for candidate, body in with_bodies(self._inputs.request.objects, candidates):
            decision, engine = by_source[candidate.entry.key], self._inputs.engine
            live = self._live.get(decision.key) if decision.exists else None
            arguments = candidate.entry.key, candidate.manifest(body)
            prepared = (
                engine.for_compare(*arguments, live) if live else engine.for_create(*arguments)
            )
            if isinstance(prepared, Prepared):
                yield decision, prepared

    def get(self, key: Key) -> Manifest | None:
        decision = self.write_of(key)
        for _, prepared in self.prepared([decision] if decision else []):
            return prepared.body
        return self.live(key)

    def lacks(self, key: Key) -> bool:
        """Return whether an object is known to be neither restored nor live."""
        return not self.write_of(key) and self.is_missing(key)

    def is_missing(self, key: Key) -> bool:
        """Return whether an object is known not to be live."""
        try:
            return not (self.live(key) or self._live.is_forbidden(key))
        except ApiError:
            return False

    def live(self, key: Key) -> Manifest | None:
        live = self._live.get(key)
        return None if live is None or live["metadata"].get("deletionTimestamp") else live

    def all_live(self, kind: str, namespace: str = "") -> list[Manifest]:
        """List a kind. A check must not stop a restore, so a failed list finds nothing."""
        with contextlib.suppress(ApiError):
            return self._live.all(kind, namespace)
        return []

    def all(self, kind: str, namespace: str = "") -> list[Manifest]:
        found = {key_of(each): each for each in self.all_live(kind, namespace)}
        written = [each for each in self.writes(kind) if each.key.namespace == namespace]
        found |= {decision.key: prepared.body for decision, prepared in self.prepared(written)}
        return list(found.values())

    def is_mentioned(self, name: str) -> bool:
        """Return whether a restored workload has this name in its flags, variables or paths.

        That is how a driver or a controller is told what it serves.
        """
        return name.encode() in self._settings

    @cached_property
    def _settings(self) -> bytes:
        pods = (
            dig(p.body, "spec", "template", "spec")
            for _, p in self.prepared(self.writes(*ADDON_WORKLOADS))
        )
        found = (
            encode(setting)
            for pod in pods
            for setting in (
                *each(pod, "volumes", "hostPath"),
                *([c.get("args"), c.get("command"), c.get("env")] for c in each(pod, "containers")),
            )
        )
        return b"\n".join(set(found))

    def _namespace_labels(self, name: str) -> dict[str, str]:
        metadata = (self.get(Key.of(NAMESPACE, name)) or {}).get("metadata", {})
        return {**(metadata.get("labels") or {}), "kubernetes.io/metadata.name": name}

    @cached_property
    def nodes(self) -> list[dict[str, str]] | None:
        """The labels of each node, or None if the nodes cannot be listed."""
        with contextlib.suppress(ApiError):
            listed = pages(self._inputs.client.transport, NODES, accept=METADATA_ONLY)
            return [dict(entry.labels) for page in listed for entry, _ in page.objects]
        return None
