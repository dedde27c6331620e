"""Finding what the update of a live workload does to the data of its Pods."""

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, dig, each, key_of
from kbackup._kube.pods import claim_stems
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.types.constants import PODS
from kbackup._model.volumes import CLAIM
from kbackup._restore.types import Decision, Update
from kbackup._rules.comparison import Comparison
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.update import updated
from kbackup._volumes.dumps.pods import Storage, is_running, pods_by_dump
from kbackup._volumes.dumps.rollouts import (
    is_ended_by,
    is_held,
    is_outdated,
    is_rolled_out,
    rolls_out,
)
from kbackup._volumes.users import pod_template


class LiveWorkload:
    """A workload that exists in the target, as it is and as the plan leaves it."""

    def __init__(self, decision: Decision, live: Manifest, engine: RuleEngine) -> None:
        self._lookup, source = engine.inputs.live, decision.candidate.entry.key
        self._saved = engine.inputs.saved.get(source) or {}
        self.key, self.before, self.after = decision.key, live, live
        if isinstance(decision, Update) and decision.fields:
            prepared = engine.for_compare(source, clone(self._saved), live)
            found = isinstance(prepared, Prepared) and engine.compare_with_live(prepared, live)
            self.after = updated(live, found) if isinstance(found, Comparison) else live
        self.pods = pods_by_dump(self.key, self._lookup.all(PODS.kind, self.key.namespace))
        """Its Pods, by the names of their dumps."""

    def emptied(self) -> list[str]:
        """Name the dumps whose Pods the update ends, with their data."""
        return [
            name
            for name, pod in self.pods.items()
            if self.after is not self.before
            and is_running(pod)
            and Storage.of(pod["spec"]).ends_with_pod
            and is_ended_by(self.before, self.after, pod)
        ]

    def held_back(self) -> list[Manifest]:
        """Return the Pods that go on running an older template, because the rollout is held."""
        if not rolls_out(self.before) or self.is_paused_too_early:
            return []
        differs = pod_template(self.before) != pod_template(self.after)
        held = (pod for pod in self.pods.values() if is_held(self.after, pod))
        return [pod for pod in held if differs or is_outdated(self.before, pod)]

    def claims_awaited(self) -> list[str]:
        """Name the claims that its template has, and that a held Pod does not mount yet."""
        own = (Storage.of(pod["spec"]).claims for pod in self.held_back())
        return [c for claims in own for c in _storage(self.after).claims if c not in claims]

    def holds_nothing(self, name: str) -> bool:
        """Return whether a dump's Pod has not started, and can have no data until it does."""
        pod = self.pods.get(name)
        if pod is not None:
            # A Pod is Pending again after its node has restarted, and keeps its emptyDir.
            has_run = is_running(pod) or any(each(pod, "status", "containerStatuses", "lastState"))
            return not has_run and Storage.of(pod["spec"]).ends_with_pod
        both = (self.before, self.after)
        return all(_storage(one).ends_with_pod and not claim_stems(one) for one in both)

    def claims_returned_to(self) -> list[str]:
        """Name the existing claims that the update gives it, and that it does not mount now."""
        gained = (c for c in _storage(self.after).claims if c not in _storage(self.before).claims)
        return [c for c in gained if self._lookup.get(Key.of(CLAIM, c, self.key.namespace))]

    def claims_of(self, name: str) -> tuple[str, ...]:
        """Name the claims into which one of its dumps would be loaded."""
        made = (f"{stem}-{name.rpartition('-')[2]}" for stem in claim_stems(self.after))
        return (*_storage(self.after).claims, *made)

    @property
    def is_paused_too_early(self) -> bool:
        """Whether the update pauses it at a template that its Pods ran when it was saved."""
        is_paused = self.after is not self.before and dig(self.after, "spec", "paused")
        return bool(is_paused) and is_rolled_out(self._saved)


def _storage(workload: Manifest) -> Storage:
    has_template = key_of(workload).qualified_kind in POD_SPEC_PATHS
    return Storage.of(pod_template(workload).get("spec") if has_template else None)
