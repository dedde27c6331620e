"""Planning the restore of a stored backup into a cluster."""

import logging
from collections.abc import Collection, Iterable, Iterator, Set
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Literal

from kbackup._archive.log.replay import State
from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import DamagedError, UsageError
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._cluster.discovery import discover
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.addons import SYSTEM
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.filters import Filters
from kbackup._model.moved_objects import with_moved_kinds
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import is_same_cluster
from kbackup._restore.leftovers import leftovers_in
from kbackup._restore.origin import Origin
from kbackup._restore.overwritten import already_overwritten
from kbackup._restore.plan import planner
from kbackup._restore.plan.select import Request
from kbackup._restore.ready import ReadyPlan, make_ready
from kbackup._restore.target import described, objections_to, tells_its_cluster
from kbackup._restore.trusting import refuse_impostor, refuse_untrusted
from kbackup._restore.types import Create, Delete, Resume, Update, with_bodies
from kbackup._rules.comparison import Comparison
from kbackup._rules.context import Rejection
from kbackup._rules.lookups import SavedLookup
from kbackup._rules.metadata import without_server_fields
from kbackup._rules.update import updated
from kbackup._volumes.filling import StoredFiles
from kbackup.rules import Rule

log = logging.getLogger("kbackup")


def plan_restore(
    objects: StoredObjects,
    cluster: Cluster,
    filters: Filters,
    options: RestoreOptions,
    progress: ProgressOption,
    only: Collection[Key] | None = None,
    extra_rules: Iterable[Rule] = (),
    purpose: Literal["restore", "sandbox", "live drill"] = "restore",
) -> ReadyPlan:
    """Plan to restore the selected objects, or those of them in `only`, and log the warnings.

    A sandbox runs nothing, so it takes the old cluster's infrastructure, and no webhook is awaited.
    A live drill never takes it, even in the backup's own cluster.
    """
    objects.forget()  # What was read earlier says nothing about the store now.
    is_doubtful = refuse_untrusted(objects.reader, options.allow_unsigned)
    if options.prune:
        _refuse_prune(objects, only)
    client, origin = client_of(cluster), origin_of(objects, cluster, filters, is_doubtful)
    with reporting(progress) as callback, Meter(callback, "plan") as meter, _explained(objects):
        moved = with_moved_kinds(objects, lambda: discover(client.transport))
        request = Request(
            moved,
            (moved.selection(filters, options.salvage),),
            only,
            taken_here=_taken_here(objects, origin),
            is_for_another_cluster=purpose == "live drill"
            or (purpose == "restore" and _is_another_cluster(objects, origin)),
            open_files=partial(StoredFiles, origin.store, client, options),
            leftovers=_leftovers(origin) if options.prune else {},
            overwritten=already_overwritten(origin) if options.overwrite_volumes else {},
        )
        steps = planner.SANDBOX_STEPS if purpose == "sandbox" else planner.RESTORE_STEPS
        planned = planner.make_plan(request, client, options, meter, steps, extra_rules)
    # Only a mover would find that a volume's files are damaged, and it knows nothing of versions.
    has_files = options.volume_data and any(each.repository for each in objects.volumes)
    lost = [objects.reader.where_whole.strip()] if has_files and objects.reader.where_whole else []
    for warning in (*lost, *planned.warnings):
        log.warning("%s", warning)
    return make_ready(planned, origin, lost)


def narrow(ready: ReadyPlan, filters: Filters) -> ReadyPlan:
    """Plan again for those of a plan's objects that the filters select."""
    return make_ready(planner.narrow_plan(ready.planned, filters), ready.origin)


def pick(ready: ReadyPlan, kept: Set[Key], left_out: Set[Key] = frozenset()) -> ReadyPlan:
    """Plan again for some of a plan's objects, and for what they need."""
    planned = planner.pick_from_plan(ready.planned, kept, left_out)
    going = (d for d in planned.plan.writes if isinstance(d, Delete))
    written = {
        *(d.key for d in planned.plan.writes),
        *(e.key for d in going for e in d.cascades_to),
    }
    for key in sorted(written & left_out):
        advice = f'Pass "ns/{key.name}" to leave out its contents too'
        raise UsageError(
            f"{key} cannot be left out, because the rest of the plan writes it. "
            + (f"{advice}." if key.qualified_kind == NAMESPACE else "Leave out its owner too.")
        )
    return make_ready(planned, ready.origin)


def in_target(ready: ReadyPlan, sources: Iterable[Key]) -> set[Key]:
    """Return what these saved objects are called in the target."""
    decided = ready.planned.decided
    return {decided[source].key if source in decided else source for source in sources}


def manifest_of(ready: ReadyPlan, key: Key) -> Manifest:
    """Return what a plan sends for an object: the new one, or the live one as it is to be."""
    planned = ready.planned
    decision, engine = planned.plan.by_key[key], planned.engine
    if not isinstance(decision, Create | Resume | Update):
        raise UsageError(f"The plan writes no manifest for {key}: {decision.reason}.")
    ((candidate, body),) = with_bodies(planned.request.objects, [decision.candidate])
    source, saved = candidate.entry.key, candidate.manifest(body)
    live = planned.client.get(candidate.type, *key[2:]) if isinstance(decision, Update) else None
    prepared = engine.for_compare(source, saved, live) if live else engine.for_create(source, saved)
    if isinstance(prepared, Rejection):
        raise UsageError(f"The plan writes no manifest for {key}: {prepared.reason}.")
    if live and isinstance(comparison := engine.compare_with_live(prepared, live), Comparison):
        is_kept = isinstance(decision, Update) and decision.owners_only
        return without_server_fields(live if is_kept else updated(live, comparison))
    return prepared.body


def origin_of(
    objects: StoredObjects, cluster: Cluster, filters: Filters, is_doubtful: bool
) -> Origin:
    reader, target = objects.reader, client_of(cluster).source()
    source, moment = reader.record.source, None
    if isinstance(objects, State):
        moment = objects.moment or objects.timeline.tail.end
    is_elsewhere = tells_its_cluster(source) and not is_same_cluster(source, target)
    if is_same_cluster(source, target) and not reader.verdict.problem:
        what = f"The backup {objects.name!r}"
        refuse_impostor(reader.store, reader.keyring, what, reader.record.signature, target)
    return Origin(
        objects.name,
        reader.store,
        lambda: reader.recipients,
        reader.keyring,
        target,
        flags_of(cluster),
        moment,
        filters,
        objections_to(cluster, target, reader),
        other_cluster=described(source) if is_elsewhere else None,
        is_doubtful=is_doubtful or bool(reader.record.signer_cluster),
    )


def _is_another_cluster(objects: StoredObjects, origin: Origin) -> bool:
    """Return whether the target is known not to be the cluster that the objects come from."""
    if tells_its_cluster(objects.reader.record.source):
        return bool(origin.other_cluster)
    # An import tells its cluster only if it holds the Namespace that identifies one.
    system = SavedLookup(objects, salvage=True).get(Key.of(NAMESPACE, SYSTEM))
    uid, target = dig(system, "metadata", "uid"), origin.target
    return bool(uid) and target.id not in (uid, target.fingerprint)


def _taken_here(objects: StoredObjects, origin: Origin) -> datetime | None:
    """Return when the objects were saved, if that may have been in the target."""
    record, target = objects.reader.record, origin.target
    # In doubt, --prune spares what is older than the backup.
    may_be_here = record.source.server == target.server and not record.source.fingerprint
    if may_be_here or is_same_cluster(record.source, target):
        return origin.moment or record.created
    return None


def _leftovers(origin: Origin) -> dict[Key, str]:
    return leftovers_in(origin.store, origin.target, origin.backup, origin.filters, origin.keyring)


@contextmanager
def _explained(objects: StoredObjects) -> Iterator[None]:
    """Add the backup's gaps in time, or advice on its damage, to a planning error."""
    try:
        yield
    except UsageError as error:
        if not objects.gaps_in_time:
            raise
        raise UsageError(f"{error} The backup lacks {objects.gaps_in_time[0]}.") from error
    except DamagedError as error:
        advice = "A restore with --salvage brings back the rest."
        raise DamagedError(f"{error} Nothing was written. {advice}") from error


def _refuse_prune(objects: StoredObjects, only: Collection[Key] | None) -> None:
    """Refuse --prune where an object may have existed although the backup lacks it."""
    if objects.gaps_in_time:
        raise UsageError(f"--prune is refused, because the backup lacks {objects.gaps_in_time[0]}.")
    if not objects.exhaustive:
        raise UsageError(
            f"--prune needs a backup of a cluster. {objects.name!r} is an imported or a "
            "safety backup, so that it lacks an object says nothing about that object."
        )
    if objects.imported:
        raise UsageError(
            f"--prune needs a backup of a cluster. {objects.name!r} is imported from an "
            "etcd snapshot, which lacks whatever the cluster kept elsewhere. Restore without "
            "--prune; `kbackup diff` shows what was added since."
        )
    if only is not None:
        raise UsageError("--prune cannot be combined with --deleted-since, or with a diff's plan.")
