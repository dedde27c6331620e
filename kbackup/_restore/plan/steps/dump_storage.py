"""Finding what a Pod's volumes will hold, which decides whether it may get its dump."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, controller_of, dig, each, key_of, kind_of
from kbackup._kube.pods import claim_stems
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.selectors import Selector
from kbackup._model.dumps import SavedDump
from kbackup._model.volumes import CLAIM
from kbackup._restore.plan.steps.protocol import Decisions, PlanInputs
from kbackup._restore.plan.steps.volumes import is_static
from kbackup._restore.types import Create
from kbackup._restore.volume_types import Filling
from kbackup._rules.engine import Prepared
from kbackup._volumes.dumps.pods import ALIKE, ENDS_WITH_POD, Storage, is_staying
from kbackup._volumes.users import pod_template


@dataclass
class Holdings:
    """The names of a Pod's volumes, by what they will hold when it starts."""

    empty: list[str] = field(default_factory=list)
    """The claims that start empty."""
    remade: list[str] = field(default_factory=list)
    """Those of them that are gone, and that the plan creates."""
    has_scratch: bool = False
    """Whether it has a volume that ends with its Pod."""
    whole_files: list[str] = field(default_factory=list)
    """The claims that get saved data of one moment."""
    torn_files: list[str] = field(default_factory=list)
    """The claims that get files which were read while they changed."""
    own_data: list[str] = field(default_factory=list)
    """What holds the very data that was dumped, or a later state of it."""
    unknown: list[str] = field(default_factory=list)
    """What exists already, and may be empty or may hold someone's data."""

    @property
    def has_claims(self) -> bool:
        return bool(self.empty or self.whole_files or self.torn_files)

    @property
    def has_volumes(self) -> bool:
        return bool(self.has_claims or self.has_scratch or self.own_data or self.unknown)


class StorageSurvey:
    """Looks at the volumes of the workloads that have dumps."""

    def __init__(
        self, decided: Decisions, inputs: PlanInputs, fillings: Mapping[Key, Filling]
    ) -> None:
        self._inputs, self._fillings = inputs, fillings
        self._engine, self._rules = inputs.engine, inputs.engine.inputs
        self._claims = {d.key: d for d in decided.values() if d.key.qualified_kind == CLAIM}

    def holdings(
        self, workload: Manifest, source: Key, pod: str, dump: SavedDump | None
    ) -> Holdings:
        """Look at one Pod of a workload, given as it will be and by its key in the backup."""
        found, key = Holdings(), key_of(workload)
        claims, others = self._volumes(workload, pod, dump)
        for name, template in claims.items():
            self._add_claim(found, Key.of(CLAIM, name, key.namespace), source, template)
        found.has_scratch = any(type in ENDS_WITH_POD for type in others)
        found.unknown += (f"its {type} volume" for type in others if type not in ENDS_WITH_POD)
        orphans = (n for n in self._orphans(workload) if n == pod or key.qualified_kind in ALIKE)
        found.own_data += (f"the running Pod {name}" for name in orphans)
        return found

    def _volumes(
        self, workload: Manifest, pod: str, dump: SavedDump | None
    ) -> tuple[dict[str, Manifest | None], Iterable[str]]:
        """Return the claims, each with any template that it is made from, and the other types."""
        key = key_of(workload)
        if key.qualified_kind not in POD_SPEC_PATHS:  # Only its dumped Pods tell.
            sources = dump.claim_keys if dump else ()
            names = (self._rules.renames.target(claim).name for claim in sources)
            return dict.fromkeys(names), dump.other_volumes if dump else ()
        storage = Storage.of(pod_template(workload).get("spec"))
        claims: dict[str, Manifest | None] = dict.fromkeys(storage.claims)
        templates = each(workload, "spec", "volumeClaimTemplates")
        for stem, template in zip(claim_stems(workload), templates, strict=False):
            claims[f"{stem}-{pod.rpartition('-')[2]}"] = template
        return claims, storage.other_volumes

    def _add_claim(self, found: Holdings, key: Key, owner: Key, template: Manifest | None) -> None:
        decision, what = self._claims.get(key), f"the claim {key.name}"
        if filling := self._fillings.get(key):
            is_whole = filling.volume.complete and filling.volume.consistency not in (None, "none")
            (found.whole_files if is_whole else found.torn_files).append(key.name)
            return
        source = self._rules.renames.source(key, owner.namespace)
        saved, claim = self._rules.saved.get(source), self._live(key) or template
        if isinstance(decision, Create) and saved:
            prepared = self._engine.for_create(source, self._rules.saved.get(source) or {})
            claim = prepared.body if isinstance(prepared, Prepared) else None
        volume = dig(claim, "spec", "volumeName")
        if volume and volume == dig(saved, "spec", "volumeName") and self._exists(volume, key):
            found.own_data.append(what)
        elif volume or self._is_hidden(key) or (claim and is_static(claim, self._engine)):
            found.unknown.append(what)
        else:
            found.empty.append(key.name)
            if isinstance(decision, Create) and self._rules.live.get(key) is None:
                found.remade.append(key.name)

    def _exists(self, volume: str, claim: Key) -> bool:
        """Return whether a claim's old disk is known to be there."""
        return bool(self._live(claim) or self._rules.live.get(Key.of("PersistentVolume", volume)))

    def _is_hidden(self, key: Key) -> bool:
        is_absent = key.namespace in self._inputs.absent_namespaces
        return not is_absent and self._rules.live.is_forbidden(key)

    def _live(self, key: Key) -> Manifest | None:
        if key.namespace in self._inputs.absent_namespaces:
            return None
        live = self._rules.live.get(key)
        return None if dig(live, "metadata", "deletionTimestamp") else live

    def _orphans(self, workload: Manifest) -> list[str]:
        """Name the Pods that outlived an earlier workload, and that the new one adopts."""
        key, given = key_of(workload), dig(workload, "spec", "selector")
        if key.namespace in self._inputs.absent_namespaces or not dig(given, "matchLabels"):
            return []
        selector, live = Selector.from_manifest(given), self._rules.live
        return [
            key_of(pod).name
            for pod in live.all("Pod", key.namespace)
            if is_staying(pod)
            and selector.matches(pod["metadata"].get("labels") or {})
            and self._is_ownerless(pod)
        ]

    def _is_ownerless(self, manifest: Manifest) -> bool:
        if (owner := controller_of(manifest)) is None:
            return True
        key = Key.of(kind_of(owner), owner["name"], key_of(manifest).namespace)
        found = self._rules.live.get(key) if key.kind == "ReplicaSet" else None
        return found is not None and self._is_ownerless(found)
