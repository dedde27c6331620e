"""Rescuing from start to end: read the past, compare it with the present, and store it."""

import logging
import os
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from kbackup._archive.encryption import is_local
from kbackup._archive.keys.keyring import IDENTITY_VARIABLE
from kbackup._archive.records import Contents, Record
from kbackup._archive.writer import BackupWriter
from kbackup._backups.opened import OpenedBackup
from kbackup._base.own_command import command_words
from kbackup._base.schema import fields_of
from kbackup._base.signals import unwinding_on_sigterm
from kbackup._cluster.cluster import Cluster, client_of, command_for
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.progress import Meter
from kbackup._model.results import FORBIDDEN
from kbackup._rescue.keeping import Destination, Keeper, Kept
from kbackup._rescue.losses import Missing, find_losses, unknown_losses
from kbackup._rescue.moment import SNAPSHOT_ADVICE
from kbackup._rescue.read import Rescued, RescueRequest, read_past
from kbackup._results.backup import BackupInfo
from kbackup._results.rescue import RescueInfo

log = logging.getLogger("kbackup")


class Saved(NamedTuple):
    """A rescue that is stored."""

    opened: OpenedBackup
    info: RescueInfo
    elsewhere: str
    """Where the rescue is stored and why, if that is not as the caller wanted."""
    was_interrupted: bool


def save_past(
    cluster: Cluster,
    wanted: RescueRequest,
    destination: Destination,
    cluster_name: str,
    labels: Mapping[str, str],
    progress: ProgressOption,
) -> Saved:
    """Read what is wanted, and store it whatever happens then."""
    client = client_of(cluster)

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
            for warning in losses.warnings:  # Warn before the slow store: a disk is at stake.
                log.warning("%s", warning)
            kept = keeper.keep(details)
        except KeyboardInterrupt as interruption:
            kept, is_interrupted = keeper.keep_nearby(details, "It was interrupted."), True
            if type(interruption) is not KeyboardInterrupt:  # SIGTERM is about to end the process.
                log.warning("%s", kept.elsewhere)
                raise
    opened = OpenedBackup.just_written(kept.writer, kept.record, details, destination.keyring)
    info = _describe(opened.info, kept, rescued, losses, cluster)
    return Saved(opened, info, kept.elsewhere, is_interrupted)


def _describe(
    backup: BackupInfo, kept: Kept, rescued: Rescued, losses: Missing, cluster: Cluster
) -> RescueInfo:
    words = [*command_words(), "restore", backup.name, "--store", backup.store]
    words += ["--cluster-name", backup.cluster_name] if backup.cluster_name else []
    words = command_for(cluster, words) + losses.restore_flags(rescued.moment.named)
    if backup.encrypted and not (kept.record.wrapped_key or os.environ.get(IDENTITY_VARIABLE)):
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
    return RescueInfo(
        **fields_of(backup) | {"warnings": warnings},
        revision=str(rescued.moment.revision),
        moment=rescued.moment.time,
        chosen=rescued.moment.chosen,
        missing=tuple(losses.missing),
        changed=tuple(losses.changed),
        restore_command=shlex.join(words),
    )


def _about_the_moment(rescued: Rescued, losses: Missing) -> list[str]:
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
