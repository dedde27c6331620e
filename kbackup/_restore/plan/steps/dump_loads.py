"""Gathering the loads of a plan, for new workloads and for live ones."""

import dataclasses

from msgspec.structs import replace

from kbackup._base.text import size_text, some_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._model.dumps import BY_UNDO, StoredDump, workload_key
from kbackup._restore.plan.steps.dump_storage import StorageSurvey
from kbackup._restore.plan.steps.dump_verdicts import DumpVerdict, verdict_on
from kbackup._restore.plan.steps.protocol import PlanInputs
from kbackup._restore.types import Decision, Fill, Relations
from kbackup._restore.volume_types import DumpLoad
from kbackup._volumes.dumps import annotations
from kbackup._volumes.dumps.pods import expected_dumps
from kbackup._volumes.objects import VolumeError
from kbackup.rules import Phase

Dumps = dict[str, StoredDump]
"""A workload's dumps, by their names in the target."""
BY_HAND = "`kbackup files` fetches the dump"


class Loads:
    """The loads that are planned so far, and what it takes to judge another."""

    def __init__(self, inputs: PlanInputs, survey: StorageSurvey, is_undo: bool) -> None:
        objects = inputs.request.objects
        self._saved, self.survey = inputs.engine.inputs.saved, survey
        self.source = BY_UNDO * is_undo + objects.name
        """What the mark of an unfinished load names as the source of the dumps."""
        gaps = (gap for gap in objects.gaps if gap.workload)
        self.lacking = {workload_key(str(gap.workload), gap.namespace or "") for gap in gaps}
        """The saved workloads of which a dump is a gap."""
        self.by_key: dict[Key, DumpLoad] = {}

    def verdicts(self, workload: Manifest, source: Key, dumps: Dumps) -> dict[str, DumpVerdict]:
        no_command = self.why_no_command(workload, source, dumps)
        return {
            name: verdict_on(
                self.survey.holdings(workload, source, name, d.saved), workload, no_command
            )
            for name, d in dumps.items()
        }

    def why_no_command(self, workload: Manifest, source: Key, dumps: Dumps) -> str:
        """Say why no command would load a workload's dumps, or return ""."""
        saved = self._saved.get(source) or {}
        try:
            if _has_template(workload) and annotations.load_command(workload):
                return ""
        except VolumeError as error:
            return str(error)
        was_in_template = _has_template(saved) and annotations.LOAD in annotations.annotations_of(
            saved
        )
        # An annotation that was only on the Pod is not restored, so the dump has kept it.
        is_kept = all(each.saved.load_command for each in dumps.values())
        is_removed = was_in_template and not dig(workload, "metadata", "uid")
        return "" if is_kept and not is_removed else f"it has no {annotations.LOAD}"

    def add(self, decision: Decision, load: DumpLoad, note: str = "") -> Decision:
        """Plan a load, and return the workload's decision with it."""
        self.by_key[decision.key] = dataclasses.replace(load, source=self.source)
        if torn := load.brings_back:
            decision = decision.warned(
                f"{torn.run} had only HALF loaded {some_of(torn.names, 3)} when this dump was "
                "taken. For the data from before, undo that run too; `kbackup restores` lists it"
            )
        size = size_text(sum(each.saved.size for each in load.dumps.values()))
        loaded = f"the dump of {some_of(load.dumps, 3)} ({size}) is loaded" * bool(load.dumps)
        reason = "; ".join(filter(None, [loaded, note]))
        if load.problem:
            decision = decision.warned(f"it will fail: {load.problem}")
        if decision.writes:
            return noted(decision, reason)
        return Fill(
            candidate=decision.candidate,
            reason=reason or "it lacks its dump",
            warnings=decision.warnings,
            relations=Relations(Phase.WORKLOADS),
            live_uid=decision.live_uid,
            live_owners=decision.live_owners,
        )


def _has_template(manifest: Manifest) -> bool:
    return bool(manifest) and key_of(manifest).qualified_kind in POD_SPEC_PATHS


def noted(decision: Decision, *notes: str) -> Decision:
    return replace(
        decision, reason="; ".join(filter(None, dict.fromkeys([decision.reason, *notes])))
    )


def load_for(workload: Manifest, load: DumpLoad, withheld: dict[str, str]) -> DumpLoad:
    """Set aside the dumps that have no Pod, and say why those and the `withheld` are not loaded."""
    expected = expected_dumps(workload)
    postponed = tuple(name for name in load.dumps if expected is not None and name not in expected)
    problems = [
        f"the dump of {name} is NOT loaded, because {why}. To load it, restore again with "
        f"--overwrite-volumes once it runs. {BY_HAND}, and --no-dumps accepts the data as it is"
        for name, why in list(withheld.items())[:1]
    ]
    if others := list(withheld)[1:]:
        problems.append(f"The same holds for {some_of(others, 3)}")
    if postponed and not withheld:
        problems.append(
            f"the dump of {some_of(postponed, 3)} is NOT loaded, because the workload has too few "
            "replicas. Once it has them, run the restore again"
        )
    return dataclasses.replace(
        load,
        dumps={name: dump for name, dump in load.dumps.items() if name not in postponed},
        unfinished=tuple(name for name in load.unfinished if name not in postponed),
        postponed=postponed,
        withheld=tuple(withheld),
        problem=". ".join(problems),
    )
