"""Putting a schedule's manifests together."""

import logging
import os
import shlex

from kbackup._archive.keys.files import is_text
from kbackup._base.errors import UsageError
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._cluster.discovery import discover
from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.manifests import Manifest, clone
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import Filters
from kbackup._model.retention_policy import Policy
from kbackup._model.selection import Selection
from kbackup._scheduling.commands import Commands, commands_for
from kbackup._scheduling.patching import apply_patches, mover_patch_text
from kbackup._scheduling.rights import rbac_for, tenant_rbac_for
from kbackup._scheduling.schedule import Schedule
from kbackup._scheduling.tenants import is_for_tenant, listed_by_admin
from kbackup._scheduling.volume_rights import volume_rights
from kbackup._scheduling.workloads import DRILL_KEY, METRICS_PORT, WRITER_KEY, Workloads
from kbackup._volumes.backends import refuse_unreachable

log = logging.getLogger("kbackup")

_TENANT_LIMIT = (
    "This schedule saves what a namespace's admin may list, and records other kinds as accepted "
    "gaps."
)
_ASK_THE_CLUSTER = "Pass --context to include the custom resources that the role `view` lacks."


def manifests_for(
    schedule: Schedule, filters: Filters, options: BackupOptions, policy: Policy
) -> list[Manifest]:
    """Return the account, its rights, and the workloads that take, prune, verify and drill."""
    _refuse_options(schedule, filters, options)
    is_tenants = is_for_tenant(filters, schedule.run_in)
    if is_tenants and not filters.kinds:
        options = options.model_copy(update={"skip_forbidden": True})
        log.warning(_TENANT_LIMIT if schedule.cluster else f"{_TENANT_LIMIT} {_ASK_THE_CLUSTER}")
    commands = commands_for(schedule, filters, options, policy)
    catalog = _catalog(filters, schedule.cluster)
    maker = Workloads(
        f"kbackup-{schedule.name}",
        schedule.run_in,
        schedule.image,
        schedule.store,
        schedule.credentials_secret,
        schedule.claim,
        options.runs_hooks,
        assigns_groups=any(type.group == "security.openshift.io" for type in catalog),
        mover_patch=mover_patch_text(options.mover_patch) if options.mover_patch else None,
        writer_key_secret=_writer_key_secret(schedule),
    )
    prunes = not policy.is_empty or options.ttl is not None
    workloads = _workloads(maker, schedule, commands, prunes)
    more = volume_rights(options.volume_data, options.runs_hooks or options.dumps)
    home, watches = schedule.run_in, schedule.continuous
    if is_tenants:
        selection, listable = (
            Selection(filters, catalog, {}),
            listed_by_admin(schedule.cluster, home),
        )
        rights = tenant_rbac_for(maker.name, home, selection, watches, more, listable)
    else:
        rights = rbac_for(maker.name, home, filters, catalog, watches, more)
    manifests = [clone(each) for each in (maker.account(), *rights, *maker.files(), *workloads)]
    patch = schedule.patch
    apply_patches(
        manifests, [patch] if isinstance(patch, str | os.PathLike | dict) else patch or ()
    )
    with_pods = (each for each in manifests if each["kind"] in ("CronJob", "Deployment"))
    if schedule.is_folder and not all(map(maker.keeps_folder, with_pods)):
        raise UsageError(
            f"The folder {schedule.store} would end with the Pod, and the backups with it. "
            "Give --claim, or mount a volume there with --patch."
        )
    return manifests


def _writer_key_secret(schedule: Schedule) -> str | None:
    """Name the Secret with the writer key. It is not printed, since manifests end up in Git."""
    if schedule.keyring.writer is None:
        return None
    name, given = f"kbackup-{schedule.name}-writer-key", schedule.writer_key
    file = "FILE" if given is None or is_text(given) else os.fspath(given)
    command = ["kubectl", "create", "secret", "generic", name, "-n", schedule.run_in]
    command.append(f"--from-file={WRITER_KEY.name}={file}")
    log.warning("The Pods start only once they have the writer key: %s", shlex.join(command))
    return name


def _drill_key_secret(schedule: Schedule) -> str | None:
    """Name the Secret with the key that reads the backups. Only the drill's Pods mount it."""
    if not schedule.drills_with_identity:
        return None
    name = f"kbackup-{schedule.name}-drill-key"
    command = ["kubectl", "create", "secret", "generic", name, "-n", schedule.run_in]
    log.warning(
        "The drill's Job holds a key that reads these backups, and so does whoever can read its "
        "Secret. It starts only once it has that key: %s",
        shlex.join([*command, f"--from-file={DRILL_KEY.name}=KEY_FILE"]),
    )
    return name


def _refuse_options(schedule: Schedule, filters: Filters, options: BackupOptions) -> None:
    if options.volume_data == "snapshots" and is_for_tenant(filters, schedule.run_in):
        raise UsageError(
            "Snapshots need rights on the whole cluster. Use --volume-data files, or have a "
            "cluster's administrator apply a schedule with --run-in kbackup."
        )
    if schedule.continuous and options.ttl is not None:
        raise UsageError("A continuous backup has no ttl. Use --keep-within.")
    if schedule.continuous and (options.volume_data or options.runs_hooks or options.dumps):
        raise UsageError(
            "A continuous backup has no volume data, dumps or hooks. Schedule them apart."
        )
    if options.volume_data == "files":
        refuse_unreachable(schedule.store)


def _workloads(
    maker: Workloads, schedule: Schedule, commands: Commands, prunes: bool
) -> list[Manifest]:
    pruning = [["prune", *commands.pruning]] if prunes else []
    if schedule.continuous:
        watch = ["watch", schedule.name, *commands.taking, f"--listen=:{METRICS_PORT}"]
        found = [maker.deployment(watch)]
        found += [maker.cron_job(schedule.cron or "@hourly", each) for each in pruning]
    else:
        found = [maker.cron_job(str(schedule.cron), ["backup", *commands.taking], *pruning)]
    if schedule.verify_cron is not None:
        verify = ["verify", *commands.verifying]
        found.append(maker.cron_job(schedule.verify_cron, verify, suffix="-verify"))
    if schedule.drill_cron is not None:
        drill = ["drill", *commands.drilling]
        found += maker.drill_job(schedule.drill_cron, drill, _drill_key_secret(schedule))
    return found


def _catalog(filters: Filters, cluster: Cluster | None) -> Catalog:
    catalog = builtin_catalog()
    try:
        Selection(filters, catalog, {})
        # What a glob or category covers, only the cluster knows.
        if cluster is None and not any(is_glob(kind) or kind == "all" for kind in filters.kinds):
            return catalog
    except UsageError:
        pass
    return discover(client_of(cluster).transport)
