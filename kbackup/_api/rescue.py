"""Saving the API server's recent past as a backup."""

import logging
import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Unpack

from kbackup._api.backup import checked_labels, why_partial
from kbackup._api.stored_backup import Backup, just_written
from kbackup._archive.encryption import (
    Passphrase,
    check_one_choice,
    given_keys,
    is_local,
    public_keys,
)
from kbackup._archive.layout import check_name, generated_name
from kbackup._archive.records import Contents, Details, Record
from kbackup._archive.writer import BackupWriter
from kbackup._base.arguments import checked
from kbackup._base.errors import Interrupted, PartialError, UsageError
from kbackup._base.own_command import command_words
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.signals import unwinding_on_sigterm
from kbackup._base.threads import in_background
from kbackup._base.times import Moment, now, parse_moment, timestamp
from kbackup._capture.listing import FORBIDDEN
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.view import View
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._rescue.keeping import Destination, Keeper, Kept
from kbackup._rescue.losses import Losses, find_losses, unknown_losses
from kbackup._rescue.moment import SNAPSHOT_ADVICE
from kbackup._rescue.read import Rescued, Wanted, read_past
from kbackup._results.rescue import RescueInfo, rescue_view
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
    What was deleted in the five minutes before that deletion is saved too.
    Nothing is written to the cluster, except the deleted CRDs that `recreate_crds` asks for.

    If it cannot be stored as asked, it is kept in the user's data folder, and PartialError carries
    it unless `allow_partial`. After Ctrl-C, Interrupted does.
    """
    chosen, cluster = validate_options(Filters, filters), cluster or Cluster()
    wanted = Wanted(chosen, before, _checked_moment(at, before), recreate_crds, skip_forbidden)
    name = generated_name("rescue") if name is None else check_name(name)
    labels, cluster_name = checked_labels(labels), cluster_name_from(cluster_name)
    keys, client = public_keys(given_keys(encrypt_to)), client_of(cluster)
    check_one_choice(bool(keys) or passphrase is not None, no_encryption)
    # Compaction does not wait for a slow store or a passphrase, so reading comes first.
    opening = in_background(lambda: open_store(store))
    destination = Destination(opening, name, keys, passphrase, no_encryption)

    def commit(writer: BackupWriter, contents: Contents) -> Record:
        return writer.commit(
            contents,
            source=rescued.source.model_copy(update={"name": cluster_name or cluster.name}),
            cluster_name=cluster_name,
            series=f"rescue-{writer.id}",
            labels=labels,
            created=rescued.moment.time and min(rescued.moment.time, writer.started),
            rescued=True,
        )

    with unwinding_on_sigterm():
        with reporting(progress) as callback, Meter(callback, "rescue") as meter:
            rescued = read_past(client, wanted, meter)
        keeper, details = Keeper(rescued.objects, destination, commit), rescued.details
        losses, is_interrupted = unknown_losses(rescued.objects), False
        try:
            if rescued.interruption:
                raise rescued.interruption
            losses = find_losses(rescued.objects, rescued.history)
            warnings = (*_about_the_moment(rescued, losses), *details.warnings)
            details = details.model_copy(update={"warnings": warnings})
            for warning in losses.warnings:  # Before the store is waited for: a disk is at stake.
                log.warning("%s", warning)
            kept = keeper.keep(details)
        except KeyboardInterrupt as interruption:
            kept, is_interrupted = keeper.keep_nearby(details, "It was interrupted."), True
            if type(interruption) is not KeyboardInterrupt:  # SIGTERM is about to end the process.
                log.warning("%s", kept.elsewhere)
                raise
    result = _result(kept, rescued, details, losses, cluster)
    if is_interrupted:
        raise _RescueInterrupted(result, kept.elsewhere)
    problems = [kept.elsewhere, "" if result.complete else why_partial(result)]
    if any(problems) and not allow_partial:
        raise PartialError(" ".join(filter(None, problems)), result)
    if kept.elsewhere:
        log.warning("%s", kept.elsewhere)
    return result


class _RescueInterrupted(Interrupted):
    """Ctrl-C stopped a rescue. `result` holds what had been read."""

    def __init__(self, result: Rescue, message: str) -> None:
        super().__init__(result)
        self.args = (message,)


def _result(
    kept: Kept, rescued: Rescued, details: Details, losses: Losses, cluster: Cluster
) -> Rescue:
    backup = just_written(kept.writer, kept.record, details, kept.passphrase)
    words = [*command_words(), "restore", backup.name, "--store", backup.store]
    words += [*_cluster_flags(cluster), *losses.restore_flags(rescued.moment.named)]
    if backup.encrypted and not kept.record.wrapped_key:
        words += ["--identity", "KEY_FILE"]
    has_secrets = kept.writer.contents.counts["secrets"]
    if (
        "--existing" in words
        and has_secrets
        and not (backup.encrypted or is_local(kept.writer.store))
    ):
        words.append("--no-encryption")  # For the safety backup, as was chosen for the rescue.
    warnings = (*filter(None, [kept.elsewhere]), *losses.warnings, *backup.warnings)
    warnings += tuple(losses.about_the_command(rescued.moment.named))
    result = Rescue(
        **dict(backup) | {"filters": details.filters, "warnings": warnings},
        revision=str(rescued.moment.revision),
        moment=rescued.moment.time,
        chosen=rescued.moment.chosen,
        missing=tuple(losses.missing),
        changed=tuple(losses.changed),
        restore_command=shlex.join(words),
    )
    result._reader = backup._reader
    return result


def _cluster_flags(cluster: Cluster) -> list[str]:
    """An ApiClient has no context to name, and the current one may be another cluster's."""
    return flags_of(cluster) or ([] if cluster.name == "in-cluster" else ["--context", "CONTEXT"])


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
        if not (losses.changed or losses.rewrote_owned_data or may_hide_it):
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
