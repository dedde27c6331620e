"""Giving claims their data, between their own write and that of their workloads."""

from collections.abc import Callable, Mapping
from functools import partial

from kbackup._base.errors import ClusterError
from kbackup._base.threads import map_each, poll
from kbackup._kube.disks import binds_late, why_it_awaits_a_pod
from kbackup._kube.identity import STORAGE_CLASS, Key
from kbackup._kube.manifests import Manifest, dig
from kbackup._kube.types.constants import CLAIMS
from kbackup._model.marks import mark_of
from kbackup._model.volumes import UNFILLED
from kbackup._restore.apply.marks import set_mark
from kbackup._restore.apply.writer import Writer
from kbackup._restore.outcomes import Outcome
from kbackup._restore.types import CHANGED_SINCE_PLAN, Decision
from kbackup._restore.volume_types import Filling, VolumePlan
from kbackup._rules.engine import RuleEngine
from kbackup._volumes import snapshots
from kbackup._volumes.mover_output import HalfFilledError
from kbackup._volumes.objects import VolumeError, last_warning


class Filler:
    """Carries out a VolumePlan. Each method raises VolumeError for a claim that gets no data."""

    def __init__(self, plan: VolumePlan, engine: RuleEngine, writer: Writer) -> None:
        self.fillings: Mapping[Key, Filling] = plan.fillings if writer.takes_effect else {}
        self._files, self._inputs, self._writer = plan.files, engine.inputs, writer
        self._backup, self._refused = plan.backup, plan.refused
        self._binding: list[Key] = []

    def before_write(self, key: Key, tell: Callable[[str], None]) -> None:
        """Check that a claim may be overwritten, or make its snapshot usable, before any write."""
        volume = self.fillings[key].volume
        if reason := self._refused.get(key):
            raise VolumeError(f"{reason}; its files are as they were")
        if self._files and self.fillings[key].overwrites:
            self._files.refuse_if_changed(key, tell)
        if volume.method == "snapshots":
            mode = dig(self._inputs.saved.get(volume.key), "spec", "volumeMode")
            snapshots.provide(
                self._writer.client, key, volume, mode, self._inputs.options._long_timeout
            )

    def after_write(
        self, decision: Decision, outcome: Outcome, tell: Callable[[str], None]
    ) -> None:
        key, filling = decision.key, self.fillings[decision.key]
        claim = self._writer.read(CLAIMS, key)
        # The safety backup has the files of the claim that the plan saw, and of no other.
        is_created = outcome.written and not filling.overwrites
        if claim is None or not (is_created or claim["metadata"]["uid"] == decision.live_uid):
            raise VolumeError(CHANGED_SINCE_PLAN)
        if filling.volume.method == "files":
            self._fill(key, claim, filling, outcome, tell)
        elif dig(claim, "spec", "dataSource", "name") != filling.volume.source_name(key):
            raise VolumeError("it does not name its snapshot, and would get an empty volume")
        elif not binds_late(self._class_of(claim)):
            self._await_bound(key, self._inputs.options._long_timeout)
        else:  # The volume is made once the Pod has a node, and the Pod waits for this step.
            self._binding.append(key)
        outcome.written, outcome.lacks = True, None

    def finish(self, outcomes: Mapping[Key, Outcome]) -> None:
        """Clear away the VolumeSnapshots of the claims that waited for a Pod."""

        def settle(key: Key) -> None:
            filling = self.fillings[key]
            gets_no_pod = filling.is_unused or self._inputs.options.paused
            try:
                self._await_bound(key, 0 if gets_no_pod else self._writer.timeout)
            except (VolumeError, ClusterError) as error:
                outcomes[key].warnings += [
                    str(error),
                    f"keep the backup until it is Bound. Its temporary VolumeSnapshot and content, "
                    f"{filling.volume.source_name(key)}, stay until you then run the restore "
                    "again, or undo it with --delete-claims",
                ]

        map_each(settle, self._binding, self._writer.client.concurrency)

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _fill(
        self,
        key: Key,
        claim: Manifest,
        filling: Filling,
        outcome: Outcome,
        tell: Callable[[str], None],
    ) -> None:
        assert self._files
        writer = self._writer.on_behalf_of(key)
        mark = partial(_mark, writer, claim)
        self._files.refuse_if_in_use(key)
        is_whole = not mark_of(claim, UNFILLED)
        if is_whole or filling.overwrites:  # The write also tells undo that the files changed.
            mark(self._backup)
        try:
            warnings = self._files.fill(
                key,
                claim["metadata"]["uid"],
                filling.volume,
                filling.workload,
                filling.others,
                tell,
            )
        except HalfFilledError:
            outcome.written, warnings = True, []
            if not filling.unfinished:
                raise
        except VolumeError as error:
            if is_whole and not error.began:
                mark(None)
                writer.note_kept_files(key)
                raise VolumeError(f"{error}; its files are as they were") from error
            outcome.written = True
            raise
        outcome.warnings += warnings
        mark(filling.unfinished)
        if filling.unfinished:
            outcome.written = True
            raise VolumeError(
                "its earlier files are back, but they are what an unfinished restore of "
                f"{filling.unfinished} had left. `kbackup restores` lists that run; undo it too"
            )

    def _class_of(self, claim: Manifest | None) -> Manifest | None:
        key = Key.of(STORAGE_CLASS, dig(claim, "spec", "storageClassName") or "")
        return self._inputs.live.get(key) or self._inputs.saved.get(key)

    def _await_bound(self, key: Key, seconds: float) -> None:
        def is_bound() -> bool:
            return bool(dig(self._writer.read(CLAIMS, key), "status", "phase") == "Bound")

        client = self._writer.client
        if not poll(is_bound, seconds):
            claim = self._writer.read(CLAIMS, key)
            if why := why_it_awaits_a_pod(claim, self._class_of(claim)):
                raise VolumeError(why)
            why = last_warning(client, claim) if claim else ""
            raise VolumeError(f"it has no volume yet{why}")
        snapshots.withdraw(client, key, self.fillings[key].volume)


def _mark(writer: Writer, claim: Manifest, backup: str | None) -> None:
    set_mark(writer, CLAIMS, claim, UNFILLED, backup)
