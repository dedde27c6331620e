"""Loading a workload's dumps, each into its Pod once that is ready."""

import threading
from collections.abc import Callable, Iterator, Mapping

from kbackup._base.text import some_of
from kbackup._base.threads import holding
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.dumps import UNLOADED, StoredDump
from kbackup._model.marks import mark_of
from kbackup._restore.apply.dump_pods import AGAIN, AwaitedPods
from kbackup._restore.apply.marks import set_hidden_mark
from kbackup._restore.apply.writer import Writer
from kbackup._restore.outcomes import Outcome
from kbackup._restore.types import CHANGED_SINCE_PLAN, Decision
from kbackup._restore.volume_types import DumpLoad, VolumePlan
from kbackup._rules.lookups import Lookup
from kbackup._volumes.dumps.commands import DUMPS_AT_ONCE, load_dump
from kbackup._volumes.objects import VolumeError


class Loader:
    """Carries out the loads of a VolumePlan. Its methods raise VolumeError for one that fails."""

    def __init__(self, plan: VolumePlan, writer: Writer, saved: Lookup, seconds: float) -> None:
        """`seconds` is how long to wait for each Pod."""
        self.loads: Mapping[Key, DumpLoad] = plan.loads if writer.takes_effect else {}
        self._plan, self._writer, self._saved, self._seconds = plan, writer, saved, seconds
        for key, load in self.loads.items():
            if not load.emptied:  # Until its load begins, an undo must leave its data alone.
                writer.note_kept_files(key)
        self._turns = threading.Semaphore(DUMPS_AT_ONCE)

    def marks_for(self, key: Key) -> dict[str, str]:
        """Return the marks with which an object is written, so that a rerun finishes its load."""
        load = self.loads.get(key)
        mark = load and load.mark(load.lacking_once_written)
        return {UNLOADED: mark} if mark else {}

    def before_write(self, key: Key) -> None:
        if key in self.loads and (reason := self._plan.refused.get(key)):
            raise VolumeError(f"it is left as it was, because {reason}")

    def load(self, decision: Decision, outcome: Outcome, tell: Callable[[str], None]) -> None:
        load, workload = self.loads[decision.key], self._own_workload(decision, outcome)
        mark = load.mark(load.lacking_once_written)
        if mark and mark != mark_of(workload, UNLOADED):
            self._mark(decision, workload, mark)
        loaded: list[str] = []
        try:
            self._load_each(decision, workload, outcome, tell, loaded)
        except VolumeError as error:
            if not loaded:
                raise
            raise VolumeError(f"the dump of {some_of(loaded, 3)} is loaded, but {error}") from error
        if load.problem:
            raise VolumeError(load.problem)

    def _load_each(
        self,
        decision: Decision,
        workload: Manifest,
        outcome: Outcome,
        tell: Callable[[str], None],
        loaded: list[str],
    ) -> None:
        """Load a workload's dumps in turn, and add the name of each to `loaded`."""
        key, load = decision.key, self.loads[decision.key]
        lacking = load.lacking_once_written
        pods = AwaitedPods(self._writer, decision, self._seconds, tell)
        if load.resumes and load.dumps:
            pods.roll_out()
        for name, dump in load.dumps.items():
            pod = pods.ready(name)
            if load.is_new and _created(pod) < _created(workload):
                raise VolumeError(
                    f"its Pod {name} was there before it, so its dump is not loaded; see "
                    "--overwrite-volumes"
                )
            lacking += [name] * (name not in lacking)
            self._mark(decision, workload, load.mark(lacking, loaded))
            outcome.written = True
            self._writer.note_kept_files(key, False)
            try:
                with holding(self._turns):
                    tell(f"loading the dump of {name}")
                    load_dump(self._writer.client, pod, dump, tell, self._secrets_beside(dump))
            except VolumeError as error:
                or_undo = ", or undo it" if load.overwrites else ""
                raise VolumeError(f"{str(error).rstrip('.')}. {AGAIN}{or_undo}") from error
            lacking.remove(name)
            loaded.append(name)
            self._mark(decision, workload, load.mark(lacking, loaded))

    def _secrets_beside(self, dump: StoredDump) -> Iterator[Manifest]:
        """Yield the saved Secrets, whose values a dump may hold and a failing load may quote."""
        yield from self._saved.all("Secret", dump.saved.namespace)

    def _own_workload(self, decision: Decision, outcome: Outcome) -> Manifest:
        """Read the workload, which must be the one that was created, or whose data was saved."""
        workload = self._writer.read(decision.type, decision.key)
        is_new = self.loads[decision.key].is_new
        is_as_planned = not is_new and dig(workload, "metadata", "uid") == decision.live_uid
        if workload is None or not (outcome.written or is_as_planned):
            raise VolumeError(CHANGED_SINCE_PLAN)
        return workload

    def _mark(self, decision: Decision, workload: Manifest, value: str | None) -> None:
        """Note which dumps a workload lacks. The write also tells an undo that its data changed."""
        writer = self._writer.on_behalf_of(decision.key)
        set_hidden_mark(writer, decision.type, workload, UNLOADED, value)


def _created(manifest: Manifest) -> str:
    return str(manifest["metadata"]["creationTimestamp"])
