"""Saving the API server's recent past as a backup."""

import logging
import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Unpack

from kbackup._api.backup import checked_labels, why_partial
from kbackup._api.stored_backup import Backup, just_written
from kbackup._archive.encryption import Passphrase, Recipients, public_keys
from kbackup._archive.layout import check_name, generated_name
from kbackup._archive.writer import BackupWriter
from kbackup._base.arguments import checked
from kbackup._base.errors import ExistsError, PartialError, StoreError, UsageError
from kbackup._base.schema import OneOrMany, listed, validate_options
from kbackup._base.threads import in_background
from kbackup._base.times import Moment, now, parse_moment, timestamp
from kbackup._capture.listing import FORBIDDEN
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.rescue_views import rescue_view
from kbackup._display.view import View
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._model.results import RescueInfo
from kbackup._rescue.losses import Losses, find_losses
from kbackup._rescue.moment import SNAPSHOT_ADVICE
from kbackup._rescue.read import Rescued, Wanted, read_past
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")


class Rescue(Backup, RescueInfo):
    """A backup that was just rescued, with what it holds that the cluster has lost."""

    def _view(self, limit: int | None) -> View:
        return rescue_view(self, limit)


@checked
def rescue(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    before: str | None = None,
    at: Moment | None = None,
    recreate_crds: bool = False,
    labels: Mapping[str, str] | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: Passphrase | None = None,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Rescue:
    """Save the selected objects as they were up to about five minutes ago, with no earlier backup.

    The moment is the last one before `before`, such as "deploy/web", was deleted, or a namespace
    that the filters name; or `at`; or else the oldest that the API server still has.
    Nothing is written to the cluster, except the deleted CRDs that `recreate_crds` asks for.
    """
    chosen, cluster = validate_options(Filters, filters), cluster or Cluster()
    wanted = Wanted(chosen, before, _checked_moment(at, before), recreate_crds, skip_forbidden)
    name = generated_name("rescue") if name is None else check_name(name)
    labels, keys, client = (
        checked_labels(labels),
        public_keys(listed(encrypt_to)),
        client_of(cluster),
    )
    cluster_name = cluster_name_from(cluster_name)
    # Compaction does not wait for a slow store or a passphrase, so reading comes first.
    identifying, opening = in_background(client.source), in_background(lambda: open_store(store))
    with reporting(progress) as callback, Meter(callback, "backup") as meter:
        rescued = read_past(client, wanted, meter)
    losses = find_losses(rescued.objects, rescued.history)
    warnings = (*_about_the_moment(rescued, losses), *rescued.details.warnings)
    details = rescued.details.model_copy(update={"warnings": warnings})
    for warning in losses.warnings:  # Before the store is waited for: a disk may be at stake.
        log.warning("%s", warning)
    secret = passphrase() if callable(passphrase) else passphrase
    try:
        with BackupWriter(opening(), name, Recipients.make(keys, secret)) as writer:
            writer.contents.add_all(rescued.objects.read(rescued.objects.all_entries()))
            record = writer.commit(
                writer.contents.finish(details, rescued.objects.catalog, point_in_time=True),
                source=identifying().model_copy(update={"name": cluster_name or cluster.name}),
                cluster_name=cluster_name,
                series=f"rescue-{writer.id}",
                labels=labels,
                created=rescued.moment.time and min(rescued.moment.time, writer.started),
                rescued=True,
            )
    except (ExistsError, StoreError) as error:
        advice = "Nothing was saved, so run the rescue again AT ONCE. A folder will do as --store."
        raise type(error)(f"{error} {advice}") from error
    backup = just_written(writer, record, details, secret)
    words = ["python", "-m", "kbackup", "restore", name, "--store", backup.store]
    words += [*flags_of(cluster), *losses.restore_flags]
    result = Rescue(
        **dict(backup) | {"filters": chosen, "warnings": (*losses.warnings, *backup.warnings)},
        revision=str(rescued.moment.revision),
        moment=rescued.moment.time,
        chosen=rescued.moment.chosen,
        missing=tuple(losses.missing),
        changed=tuple(losses.changed),
        restore_command=shlex.join(
            [*words, *(["--identity", "KEY_FILE"] if keys and not secret else [])]
        ),
    )
    result._reader = backup._reader
    if not (result.complete or allow_partial):
        raise PartialError(why_partial(result), result)
    return result


def _checked_moment(at: Moment | None, before: str | None) -> datetime | None:
    if at is None:
        return None
    if before is not None:
        raise UsageError("Give either --before or --at, not both.")
    moment = parse_moment(at)
    if moment > now():
        raise UsageError(f"{timestamp(moment)} has not come yet. For the present, take a backup.")
    return moment


def _about_the_moment(rescued: Rescued, losses: Losses) -> list[str]:
    """Warn of a moment that may be too late. Raise if it may as well be the present."""
    moment, warnings = rescued.moment, []
    if moment.is_guess and not (losses.missing or losses.unknown):
        gaps = rescued.details.gaps
        may_hide_it = any(gap.group != "*" and gap.reason != FORBIDDEN for gap in gaps)
        if not (losses.changed or may_hide_it):
            raise rescued.chooser.too_late(
                "Nothing was saved, because all that the oldest revision holds is unchanged now."
            )
        warnings.append(f"Nothing in it is missing now, so it may be TOO LATE. {SNAPSHOT_ADVICE}")
    if moment.time is None:
        warnings.append(
            "Its moment cannot be told without the Leases in kube-system, so it is dated by the "
            "time of the rescue."
        )
    return warnings
