"""What each step of the planner gets, and what it gives back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Conflict, Problem
from kbackup._restore.backend_types import BackendPlan
from kbackup._restore.plan.select import Request
from kbackup._restore.types import Decision, Delete
from kbackup._restore.volume_types import VolumePlan
from kbackup._rules.engine import RuleEngine

Decisions = Mapping[Key, Decision]
"""Decisions by saved key. An object that only the target has goes by its key there."""


@dataclass(frozen=True)
class PlanInputs:
    """What stays the same for all steps of one plan."""

    request: Request
    client: Client
    engine: RuleEngine
    absent_namespaces: Collection[str]
    """The namespaces that the target lacks, or is deleting."""
    added: Sequence[Delete]
    """What --prune may delete."""
    must_stay: Callable[[Key], bool] | None
    """Tells what no deletion may cascade to. None if the plan does not look for what was added."""
    selects_nothing: bool

    @property
    def options(self) -> RestoreOptions:
        return self.engine.inputs.options


class PlanChanges(NamedTuple):
    """What one step has found. The default changes nothing."""

    decisions: Iterable[Decision] = ()
    """The decisions to add. Each replaces any earlier decision on the same object."""
    warnings: Iterable[str] = ()
    dropped: Iterable[Key] = ()
    """The objects that the plan no longer mentions."""
    volumes: VolumePlan | None = None
    hooked: Iterable[Key] = ()
    """The workloads whose Pods have a restore hook."""
    going: Iterable[str] = ()
    """The UIDs of what the deletions remove."""
    conflicts: Iterable[Conflict] = ()
    not_reverted: Iterable[Problem] = ()
    backends: BackendPlan | None = None
    lacking: Iterable[tuple[Key, str]] = ()
    """The warnings and failures that name something which the target lacks."""


PlanStep = Callable[[Decisions, PlanInputs], PlanChanges]
