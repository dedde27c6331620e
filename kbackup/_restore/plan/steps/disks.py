"""Keeping a new PersistentVolume off a disk that a live one has under another name."""

import json
from collections import defaultdict

from kbackup._kube.disks import disk_of, is_for_many_nodes
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._model.volumes import CLAIM
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.survey import VOLUME
from kbackup._restore.types import Create, Decision
from kbackup._rules.engine import Prepared, RuleEngine

_ADVICE = "--exclude-kind pv --empty-volumes gives the claim a new, empty volume"


def refuse_taken_disks(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Fail each new volume whose disk is taken, and the claim that would bind to it."""
    created = [d for d in decisions.values() if isinstance(d, Create)]
    volumes = [d for d in created if d.key.qualified_kind == VOLUME]
    if not volumes:
        return PlanChanges()
    engine, by_disk = inputs.engine, defaultdict(list)
    for live in filter(_holds_its_disk, engine.inputs.live.all(VOLUME, "")):
        by_disk[_disk(live)].append(live)
    changed: list[Decision] = []
    refused: dict[Key, str] = {}
    for decision in volumes if by_disk else ():
        source = decision.candidate.entry.key
        saved = engine.inputs.saved.get(source) or {}
        prepared = engine.for_create(source, engine.inputs.saved.get(source) or {})
        if not isinstance(prepared, Prepared):
            continue
        volume = prepared.body
        others = (v for v in by_disk.get(_disk(volume), ()) if key_of(v) != decision.key)
        if not (other := next((v for v in others if not _did_share(saved, v, engine)), None)):
            continue
        if is_for_many_nodes(volume) and _claim_of(volume) == _claim_of(saved):
            changed.append(decision.warned(f"it shares its storage with {_described(other)}"))
        else:
            refused[decision.key] = f"the same disk as {_described(other)}. {_ADVICE}"
            changed.append(decision.failed(f"it is {refused[decision.key]}", "volume"))
    for claim in (d for d in created if refused and d.key.qualified_kind == CLAIM):
        for key in refused.keys() & claim.relations.needs:
            changed.append(claim.failed(f"its volume {key.name} is {refused[key]}", "volume"))
    return PlanChanges(changed)


def _disk(volume: Manifest) -> str:
    return json.dumps(disk_of(volume), sort_keys=True)


def _holds_its_disk(volume: Manifest) -> bool:
    """Whether a live volume may be used, or is about to destroy its disk."""
    is_retained = dig(volume, "spec", "persistentVolumeReclaimPolicy") == "Retain"
    return not (is_retained and dig(volume, "status", "phase") == "Released")


def _did_share(saved: Manifest, live: Manifest, engine: RuleEngine) -> bool:
    """Whether the backup has both volumes on one disk, as is usual for a file share."""
    earlier = engine.inputs.saved.get(key_of(live))
    return earlier is not None and _disk(earlier) == _disk(saved)


def _claim_of(volume: Manifest) -> str:
    claim = dig(volume, "spec", "claimRef")
    return f"{claim.get('namespace')}/{claim.get('name')}" if claim else ""


def _described(volume: Manifest) -> str:
    of_claim = f", of the claim {claim}" if (claim := _claim_of(volume)) else ""
    return f"the live volume {volume['metadata']['name']}{of_claim}"
