"""What a plan knows of webhooks and APIServices, for the runner."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from kbackup._kube.identity import Key


class CalledService(NamedTuple):
    """A Service that the API server calls."""

    service: Key
    selector: str
    """The label selector of its Pods, or "" if it has none."""
    is_started: bool
    """Whether the plan writes a workload that makes its Pods."""


@dataclass(frozen=True)
class BackendPlan:
    """The configurations and APIServices that need more than a write."""

    backends: Mapping[Key, tuple[CalledService, ...]] = field(default_factory=dict)
    """The backends of each object below."""
    staged: Set[Key] = frozenset()
    """Restored objects that come into force only once their backends answer."""
    injectors: Set[Key] = frozenset()
    """The configurations whose backends some workloads wait for."""
    bypassed: Set[Key] = frozenset()
    """Live configurations to relax during the run."""
    left_bypassed: Set[Key] = frozenset()
    """Live configurations that a killed run has left relaxed."""
    has_nodes: bool = True
