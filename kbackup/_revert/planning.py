"""Planning a revert as a restore of the objects as they would be without the changes."""

import logging
from dataclasses import replace
from functools import partial

from kbackup._base.errors import UsageError
from kbackup._cluster.cluster import Cluster, Naming, client_of, naming_of
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.selection import Selection
from kbackup._restore.leftovers import leftovers_in
from kbackup._restore.plan.planner import DELETING_STEPS, make_plan
from kbackup._restore.plan.select import Request
from kbackup._restore.plan.steps.backends import plan_backends
from kbackup._restore.plan.steps.disks import refuse_taken_disks
from kbackup._restore.plan.steps.dumps import plan_data
from kbackup._restore.plan.steps.hooks import plan_hooks
from kbackup._restore.plan.steps.quotas import warn_of_quotas
from kbackup._restore.plan.steps.target import check_target
from kbackup._restore.plan.steps.uids import link_by_uid
from kbackup._restore.planning import origin_of
from kbackup._restore.ready import ReadyPlan, make_ready
from kbackup._restore.target import described
from kbackup._restore.trusting import refuse_untrusted
from kbackup._revert.incident import Incident, WantedObjects
from kbackup._revert.merging import Merger
from kbackup._revert.releases import spare_newer_histories
from kbackup._volumes.filling import StoredFiles
from kbackup.rules import rule

log = logging.getLogger("kbackup")


def plan_reverting(
    incident: Incident, cluster: Cluster, options: RestoreOptions, show_secrets: bool, meter: Meter
) -> ReadyPlan:
    """Plan to take an incident back. It writes nothing."""
    is_doubtful = refuse_untrusted(incident.before.reader, options.allow_unsigned, "use")
    origin = origin_of(incident.before, cluster, incident.filters, is_doubtful)
    origin = replace(origin, reverts=incident.title)
    if origin.other_cluster and naming_of(cluster) is not Naming.CONTEXT:
        raise UsageError(
            f"These changes were made in {origin.other_cluster}, and the target is "
            f"{described(origin.target)}. Choose the cluster with --context."
        )
    client = client_of(cluster)
    spare_newer_histories(incident, client)
    objects, given = WantedObjects(incident), incident.filters
    # The filters have chosen the changes. Here they only name kinds, and keep objects out.
    filters = Filters(
        kinds=("*", *given.kinds) if given.kinds else (),
        exclude_kinds=given.exclude_kinds,
        exclude_names=given.exclude_names,
    )
    request = Request(
        objects,
        (Selection(filters, objects.catalog, objects.namespaces, lenient=True),),
        {key for key in incident.selected if objects.find(key)},
        is_for_another_cluster=bool(origin.other_cluster),
        open_files=partial(StoredFiles, origin.store, client, options),
        leftovers=leftovers_in(origin.store, origin.target, origin.backup, given, origin.keyring),
    )
    merger = Merger(incident, show_secrets)
    first = link_by_uid, warn_of_quotas, refuse_taken_disks, plan_data, plan_hooks
    steps = *first, check_target, plan_backends, merger.finish, *DELETING_STEPS
    rules = [rule("*", stage="select")(merger.keep_later_changes)]
    # With `prune`, an object also loses the owners that the changes gave it.
    options = options.model_copy(update={"prune": True})
    planned = make_plan(request, client, options, meter, steps, rules)
    warnings = [] if incident.selected else ["No change matches, so there is nothing to revert."]
    for warning in (*warnings, *incident.warnings, *planned.warnings):
        log.warning("%s", warning)
    return make_ready(planned, origin, warnings)
