"""Planning an undo: the safety backup is restored, and what the restore created is deleted."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import partial

from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._model.dumps import dump_gap
from kbackup._model.filters import Filters
from kbackup._model.marks import mark_of
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Gap
from kbackup._model.volumes import UNFILLED, MoverOptions
from kbackup._restore.plan.planner import DELETING_STEPS, Planned, make_plan
from kbackup._restore.plan.select import Request
from kbackup._restore.plan.steps.bypass import bypass_for_undo
from kbackup._restore.plan.steps.disks import refuse_taken_disks
from kbackup._restore.plan.steps.dumps import plan_data
from kbackup._restore.plan.steps.history import skip_contested_history
from kbackup._restore.plan.steps.protocol import PlanStep
from kbackup._restore.plan.steps.quotas import warn_of_quotas
from kbackup._restore.plan.steps.releases import warn_of_split_releases
from kbackup._restore.plan.steps.uids import link_by_uid
from kbackup._restore.undo.edits import UNDO_MARK
from kbackup._restore.undo.snapshots import delete_temporary_snapshots
from kbackup._restore.undo.taking_back import UndoPlanner
from kbackup._restore.undo.touched import PastRun, Touch, Undoing, touched_by, versions_before


def plan_undo(undoing: Undoing, client: Client, options: RestoreOptions, meter: Meter) -> Planned:
    """Plan to put back what a restore changed or deleted, and to delete what it created."""
    touched = touched_by(undoing.runs)
    before = versions_before(undoing.runs, touched)
    only = {entry.key for entry in before.all_entries()} & touched.keys()
    # Name every kind, so that any may be replaced, as the restore may have done.
    filters = Filters(kinds=tuple(type.id for type in before.types))
    replaced = {each.key for run in undoing.runs for each in run.replaced_files}
    replaced.difference_update(undoing.refilled)
    before.volumes = tuple(each for each in before.volumes if each.key in replaced)
    loaded = {each.saved.key for run in undoing.runs for each in run.replaced_dumps}
    loaded.difference_update(undoing.refilled)
    before.dumps = tuple(each for each in before.dumps if each.saved.key in loaded)
    given = undoing.runs[0].intents.arguments
    update = {name: given[name] for name in MoverOptions.model_fields.keys() & given.keys()}
    wanted = (*options.restore_status, *given.get("restore_status", ()))
    update["restore_status"] = wanted if before.types else ()
    update |= {"existing": "replace", "prune": True, "overwrite_volumes": True, "hooks": False}
    put_data_back = partial(plan_data, is_undo=True, spares_busy=not options.overwrite_volumes)
    options = options.model_copy(update=update)
    request = Request(
        before,
        (before.selection(filters),),
        only,
        open_files=partial(undoing.open_files, options),
        leftovers=undoing.leftovers,
    )
    steps: tuple[PlanStep, ...] = (
        link_by_uid,
        skip_contested_history,
        warn_of_quotas,
        refuse_taken_disks,
        *([put_data_back] if before.volumes or before.dumps else []),
        warn_of_split_releases,
        UndoPlanner(undoing, touched, client).take_back,
        partial(delete_temporary_snapshots, undoing.runs),
        partial(bypass_for_undo, tuple(given.get("bypass_webhooks", ()))),
        *DELETING_STEPS,
    )
    planned = make_plan(request, client, options, meter, steps, mark_prefix=UNDO_MARK)
    gaps = *planned.gaps, *_unsaved_dumps(undoing.runs), *_half_loaded_dumps(planned)
    return _with_earlier_marks(dataclasses.replace(planned, gaps=gaps), touched)


def _half_loaded_dumps(planned: Planned) -> Iterator[Gap]:
    for key, load in planned.volumes.loads.items():
        for name in load.brings_back.names if load.brings_back else ():
            yield dump_gap(key, name, "it holds only what an unfinished load had left")


def _unsaved_dumps(runs: list[PastRun]) -> Iterator[Gap]:
    """Yield a gap for each database whose data was not saved before its first overwrite."""
    seen: set[tuple[Key, str]] = set()
    for run in reversed(runs):
        for key, name in run.intents.unsaved_dumps:
            if key in run.begun and (key, name) not in seen:
                seen.add((key, name))
                yield dump_gap(key, name, "the restore was allowed to overwrite it unsaved")
        seen.update((each.saved.key, each.saved.name) for each in run.replaced_dumps)


def _with_earlier_marks(planned: Planned, touched: Mapping[Key, Touch]) -> Planned:
    """Leave a claim marked as unfilled if it was so before the restore."""
    fillings = dict(planned.volumes.fillings)
    for key in fillings.keys() & touched.keys():
        claim = touched[key].first.version_before(key)
        unfinished = mark_of(claim, UNFILLED)
        fillings[key] = dataclasses.replace(fillings[key], unfinished=unfinished)
    volumes = dataclasses.replace(planned.volumes, fillings=fillings)
    return dataclasses.replace(planned, volumes=volumes)
