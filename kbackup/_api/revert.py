"""Taking back some changes, and keeping the rest."""

import os
from threading import Event
from typing import Literal, Unpack

from kbackup._api.arguments import with_filters
from kbackup._api.change_log import AuditFiles, question_of
from kbackup._api.plans import DryRun, Plan, Report, as_plan
from kbackup._api.stored_backup import Backup, opened_of
from kbackup._archive.keys.files import KeySource
from kbackup._base.errors import UsageError, suggestion
from kbackup._base.schema import OneOrMany
from kbackup._base.times import Duration, Moment
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, or_current
from kbackup._display.progress import ProgressOption, reporting
from kbackup._history.log import Question
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._results.log import Log
from kbackup._revert.incident import Incident
from kbackup._revert.pairs import incident_between
from kbackup._revert.planning import plan_reverting
from kbackup._revert.spans import incident_in
from kbackup.stores import StoreLike


class RevertArguments(FilterArguments, total=False):
    """The filters, and the options of a restore that a revert has too."""

    existing: Literal["update", "replace"] | None
    with_dependencies: bool
    bypass_webhooks: OneOrMany | None
    restore_status: OneOrMany | None
    rebind_volumes: bool
    empty_volumes: bool
    volume_data: bool
    dumps: bool | None
    hooks: bool | None
    mover_image: str | None
    mover_endpoint: str | None
    mover_credentials: str | None
    mover_patch: str | os.PathLike[str] | None
    disable_plugins: OneOrMany | None
    allow_unsigned: bool
    timeout: Duration | None


@public
def plan_revert(
    backup: Backup | Log,
    after: Backup | None = None,
    *,
    cluster: Cluster | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    manager: OneOrMany | None = None,
    user: OneOrMany | None = None,
    audit_log: AuditFiles | None = None,
    show_secrets: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RevertArguments],
) -> Plan:
    """Work out a revert without writing anything. It takes what `revert` takes.

    Example:
        plan = kbackup.plan_revert(backup, since="14:02", until="14:05")
        plan.without("secret/db").apply()

    Args:
        backup: A continuous backup, the backup from before the changes, or a Log of them.
        after: The ordinary backup from after the changes.
        existing: "update" (the default), or "replace", which also deletes and re-creates what
            cannot be updated.
    """
    for name in arguments.keys() - RevertArguments.__annotations__.keys():
        hint = suggestion(name, RevertArguments.__annotations__)
        raise UsageError(f"Unknown argument {name!r}.{hint}")
    given = {**arguments, "existing": arguments.get("existing") or "update"}
    filters, options = with_filters(RestoreOptions, given)
    if not options.updates_existing:
        raise UsageError("A revert changes what exists, so --existing is update or replace.")
    question = question_of(since, until, manager, user, audit_log, filters)
    has_span = any(each is not None for each in (since, until, manager, user, audit_log))
    if has_span and (after is not None or isinstance(backup, Log)):
        raise UsageError("A span and its authors are for one continuous backup.")
    if since is None and after is None and not isinstance(backup, Log):
        raise UsageError(
            "Say which changes to revert: --since for a continuous backup, or two ordinary backups."
        )
    target = or_current(cluster)
    with reporting(progress) as callback:
        with Meter(callback, "log") as meter:
            incident = _incident(backup, after, question, options, meter)
        with Meter(callback, "plan") as meter:
            return as_plan(plan_reverting(incident, target, options, show_secrets, meter), target)


def _incident(
    backup: Backup | Log,
    after: Backup | None,
    asked: Question,
    options: RestoreOptions,
    meter: Meter,
) -> Incident:
    if isinstance(backup, Log):
        if after is not None or backup._opened is None or asked.filters != Filters():
            raise UsageError("Give a log from kbackup.log() alone. Its only() chooses the changes.")
        listed = {(item.key, item.time) for item in backup.items}
        whole = asked._replace(since=backup.since, until=backup.until)
        incident = incident_in(backup._opened, whole, meter, listed)
        incident.warnings = tuple(dict.fromkeys((*incident.warnings, *backup.warnings)))
        return incident
    opened = opened_of(backup)
    opened.refuse_if_doubtful(moment=asked.since)
    if after is None:
        return incident_in(opened, asked, meter)
    opened_of(after).refuse_if_doubtful(moment=asked.since)
    return incident_between(opened, opened_of(after), asked.filters, options.allow_unsigned, meter)


@public
def revert(
    backup: Backup | Log,
    after: Backup | None = None,
    *,
    cluster: Cluster | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    manager: OneOrMany | None = None,
    user: OneOrMany | None = None,
    audit_log: AuditFiles | None = None,
    show_secrets: bool = False,
    dry_run: DryRun = False,
    wait: bool = False,
    safety_store: StoreLike | None = None,
    writer_key: KeySource | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RevertArguments],
) -> Report:
    """Take back the changes of a span, field by field, and keep those that came later.

    Give a continuous backup with `since`, two ordinary backups, or a `Log`. `manager` and `user`
    choose changes as they do for `log`. A field that was changed again since is left alone. It is
    listed in the report's `conflicts`, and makes the result partial.

    Example:
        kbackup.revert(live, since="14:02", until="14:05", manager="cleanup-script")
        kbackup.revert(before_deploy, after_deploy)

    Args:
        backup: A continuous backup, the backup from before the changes, or a Log of them.
        after: The ordinary backup from after the changes.
        existing: "update" (the default), or "replace", which also deletes and re-creates what
            cannot be updated.
    """
    return plan_revert(
        backup,
        after,
        cluster=cluster,
        since=since,
        until=until,
        manager=manager,
        user=user,
        audit_log=audit_log,
        show_secrets=show_secrets,
        progress=progress,
        **arguments,
    ).apply(
        dry_run=dry_run,
        wait=wait,
        safety_store=safety_store,
        writer_key=writer_key,
        encrypt_to=encrypt_to,
        passphrase=passphrase,
        no_encryption=no_encryption,
        allow_partial=allow_partial,
        progress=progress,
    )
