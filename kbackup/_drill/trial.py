"""What one kind of drill is given, and what it finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kbackup._archive.objects import StoredObjects
from kbackup._backups.opened import OpenedBackup
from kbackup._display.progress import ProgressOption
from kbackup._kube.identity import Key
from kbackup._model.dumps import StoredDump
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Change, Gap, Problem, identify
from kbackup._restore.plan.planner import Planned


@dataclass(frozen=True)
class Rehearsal:
    """The backup to restore, and how. Its filters are known to be valid."""

    opened: OpenedBackup
    objects: StoredObjects
    filters: Filters
    options: RestoreOptions
    progress: ProgressOption


@dataclass(frozen=True, kw_only=True)
class TrialFindings:
    """What a trial found. `Drill` explains the fields that it shares.

    `exercised`, `never_tried` and `problems` are stored unencrypted, so they must name no
    namespace or object, and quote no output.
    """

    sandbox_version: str = ""
    restored: int = 0
    restore_duration: float = 0
    time_to_recover: float | None = None
    checked: bool = False
    exercised: tuple[str, ...] = ()
    never_tried: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    failures: tuple[Problem, ...] = ()
    differences: tuple[Change, ...] = ()
    not_exercised: tuple[Problem, ...] = ()
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    """One kind of drill. If `run` raises DamagedError, the drill counts as failed."""

    run: Callable[[Rehearsal], TrialFindings]
    live: bool = False


def as_problems(reasons: Mapping[Key, str]) -> tuple[Problem, ...]:
    """Return a Problem for each object, in the order of their keys."""
    return tuple(Problem(**identify(key), reason=why) for key, why in sorted(reasons.items()))


def selected_dumps(planned: Planned) -> list[StoredDump]:
    """Return the dumps of the workloads and Pods that a plan has decided on."""
    dumps, decided = planned.request.objects.dumps, planned.decided
    return [each for each in dumps if each.saved.key in decided or each.saved.pod_key in decided]
