"""A plan that is ready to be applied: what it shows, and why it may be refused."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kbackup._archive.log.replay import State, gap_in_time
from kbackup._base.errors import ExistsError, NotFoundError, UsageError
from kbackup._base.text import counted, some_of
from kbackup._kube.identity import Key
from kbackup._kube.types.constants import CLAIMS
from kbackup._model.results import Gap
from kbackup._restore.origin import Origin
from kbackup._restore.plan.planner import Planned
from kbackup._restore.target import described
from kbackup._restore.types import Create, Decision, Fail, Fill, Resume, Update
from kbackup._results.restore import Actions


@dataclass(frozen=True)
class ReadyPlan:
    """The decisions, where they come from and go to, and how a user sees them."""

    planned: Planned
    origin: Origin
    shown: Actions


def make_ready(planned: Planned, origin: Origin, warnings: Iterable[str] = ()) -> ReadyPlan:
    """Build a ReadyPlan with its actions, gaps and warnings. The given warnings come first."""
    plan, objects = planned.plan, planned.request.objects
    said = [*warnings, *objects.warnings, *planned.warnings]
    with_data = {*planned.volumes.fillings, *_claims_of_loads(planned)}
    restored = (d for d in plan.writes if d.action != "delete" and d.key not in with_data)
    if claims := sum(decision.type.id == CLAIMS.id for decision in restored):
        said.append(f"The data in volumes is not restored ({counted(claims, 'claim')}).")
    said += [f"{a} and {b} need each other, so {a} does not wait." for a, b in sorted(plan.broken)]
    if objection := _objection_to(planned, origin):
        said.append(f"Applying this plan will be refused. {objection}")
    shown = Actions(
        backup=origin.backup,
        cluster=described(origin.target),
        source=origin.other_cluster,
        undoes=origin.undoes,
        reverts=origin.reverts,
        added=planned.added,
        conflicts=planned.conflicts,
        not_reverted=planned.not_reverted,
        lacking=planned.lacking,
        cluster_wide=planned.cluster_wide,
        items=plan.actions,
        gaps=(*planned.gaps, *_lost_chunks(planned)),
        warnings=tuple(said),
    )
    return ReadyPlan(planned, origin, shown)


def _claims_of_loads(planned: Planned) -> Iterator[Key]:
    dumps = (dump for load in planned.volumes.loads.values() for dump in load.dumps.values())
    for dump in dumps:
        yield from map(planned.engine.inputs.renames.target, dump.saved.claim_keys)


def _overwritten(planned: Planned) -> list[Key]:
    return [*planned.volumes.overwritten, *planned.volumes.overwritten_databases]


def _lost_chunks(planned: Planned) -> list[Gap]:
    """Make gaps of a log's damaged chunks, so that all of its damage is named in one place."""
    if not isinstance(planned.request.objects, State):
        return []
    damaged = (d for d in planned.plan.others if isinstance(d, Fail) and d.cause == "damaged")
    lost = Counter(decision.candidate.entry.chunk for decision in damaged)
    return [
        gap_in_time(f"{counted(count, 'object')}, because of damage to {chunk}")
        for chunk, count in lost.items()
    ]


def refuse_unless_allowed(ready: ReadyPlan) -> None:
    """Refuse a plan for a doubtful target or for nothing, and one that `existing="fail"` bars."""
    planned, request = ready.planned, ready.planned.request
    is_by_filters = request.only is None and request.picked is None
    # With --prune, going back to nothing is a result, unless a name matches nothing anywhere.
    if planned.engine.inputs.options.prune and not request.selections[-1].filters.names:
        is_by_filters = False
    if is_by_filters and not (planned.decided or planned.plan.writes or planned.gaps):
        raise NotFoundError(f"Nothing was restored. {request.selections[-1].why_empty()}")
    if objection := _objection_to(ready.planned, ready.origin):
        raise UsageError(f"Nothing was written. {objection}")
    others = ready.planned.plan.others
    if existing := sorted(d.key for d in others if isinstance(d, Fail) and d.cause == "exists"):
        raise ExistsError(f"Nothing was written, because these exist already: {some_of(existing)}.")


def _objection_to(planned: Planned, origin: Origin) -> str:
    """Say why the plan must not be applied to its target, if it must not."""
    if not planned.plan.waves:
        return ""
    changes = (d for d in planned.plan.writes if _changes_live(d))
    is_changing = bool(_overwritten(planned) or planned.backends.bypassed) or any(changes)
    if origin.objections.to_any_write or not is_changing:
        return origin.objections.to_any_write
    return origin.objections.to_changes or _objection_to_mapping(planned, origin)


def _objection_to_mapping(planned: Planned, origin: Origin) -> str:
    """Object to changing originals in a restore that makes a copy, unless that is clearly meant."""
    mapped, plan = planned.engine.inputs.options.namespace_map, planned.plan
    narrowings = planned.request.selections[1:]
    if not mapped or any(each.filters.namespaces for each in narrowings):
        return ""
    changed = {d.key.namespace for d in plan.writes if _changes_live(d)}
    changed |= {key.namespace for key in _overwritten(planned)}
    if not (originals := some_of(sorted(changed - {"", *mapped.values()}))):
        return ""
    if planned.whole_namespaces.isdisjoint(mapped):
        return (
            f"--map-namespace names {some_of(sorted(mapped))}, where nothing is selected, so this "
            f"would change the originals in {originals}. Correct it, or leave it out."
        )
    if origin.other_cluster or (origin.filters and origin.filters.namespaces):
        return ""
    return (
        f"Beside the mapped namespaces, this would change the originals in {originals}. "
        "Name the namespaces to restore with -n."
    )


def _changes_live(decision: Decision) -> bool:
    """Return whether the decision writes to an object that someone else has made."""
    fills_in = isinstance(decision, Update) and decision.fills_in
    return bool(decision.patches_first) or not (
        fills_in or type(decision) in (Create, Resume, Fill)
    )
