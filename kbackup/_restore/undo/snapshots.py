"""Deleting the temporary VolumeSnapshots and contents that a restore left for its claims."""

from collections import defaultdict
from collections.abc import Iterator

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.snapshots import SNAPSHOT, SNAPSHOT_CONTENT, content_name, handle_of
from kbackup._model.volumes import CLAIM, source_name
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Delete, Relations, live_candidate
from kbackup._restore.undo.touched import PastRun
from kbackup.rules import Phase


def delete_temporary_snapshots(
    runs: list[PastRun], decisions: Decisions, inputs: PlanInputs
) -> PlanChanges:
    """Delete them for each claim that the runs were to create, and that is gone or is deleted."""
    created = {k for run in runs for k, each in run.planned.items() if each.action == "create"}
    claims = sorted(key for key in created if key.qualified_kind == CLAIM)
    live, deletions = inputs.engine.inputs.live, list[Delete]()
    if not (claims and live.catalog.named(SNAPSHOT_CONTENT)):
        return PlanChanges()
    by_namespace = defaultdict(list)
    for each in filter(_is_provided, live.all(SNAPSHOT_CONTENT, "")):
        by_namespace[dig(each, "spec", "volumeSnapshotRef", "namespace")].append(each)
    for claim in claims:
        manifest, is_deleted = live.get(claim), isinstance(decisions.get(claim), Delete)
        stays = manifest is not None and not manifest["metadata"].get("deletionTimestamp")
        if (stays and not is_deleted) or live.is_forbidden(claim):
            continue
        # This one is found even by a caller who may not list the contents.
        named = live.get(
            Key.of(SNAPSHOT_CONTENT, dig(manifest, "spec", "dataSource", "name") or "")
        )
        for content in [named] if named else by_namespace[claim.namespace]:
            is_its = key_of(content).name == source_name(claim, handle_of(content))
            if is_its and _is_provided(content):
                deletions += _deletions(content, claim, (claim,) if is_deleted else (), inputs)
    return PlanChanges(each for each in deletions if each.key not in decisions)


def _is_provided(content: Manifest) -> bool:
    """Return whether a content only points to a snapshot, which outlives its deletion."""
    is_retained = dig(content, "spec", "deletionPolicy") == "Retain"
    return is_retained and bool(dig(content, "spec", "source", "snapshotHandle"))


def _deletions(
    content: Manifest, claim: Key, first: tuple[Key, ...], inputs: PlanInputs
) -> Iterator[Delete]:
    """Yield the deletions of a content's VolumeSnapshot and of itself, each after the last."""
    live, name = inputs.engine.inputs.live, key_of(content).name
    snapshot = live.get(Key.of(SNAPSHOT, name, claim.namespace))
    for manifest in (snapshot, content) if content_name(snapshot) == name else (content,):
        assert manifest
        key = key_of(manifest)
        type = live.catalog.by_kind(key.group, key.kind)
        assert type
        yield Delete(
            candidate=live_candidate(type, key),
            reason=f"the restore made it for the claim {claim.name}; the backup's snapshot stays",
            live_uid=manifest["metadata"]["uid"],
            relations=Relations(Phase.CUSTOM_RESOURCES, needs=first, follows=first),
        )
        first = (key,)
