"""Taking a backup."""

import logging
from collections.abc import Callable, Mapping
from typing import Unpack

from kbackup._api.stored_backup import Backup, load_backup
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.encryption import Identities, Recipients
from kbackup._archive.layout import generated_name
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Contents, Details, Loss
from kbackup._archive.series import series_of
from kbackup._archive.writer import BackupWriter
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError, StoreError, UsageError
from kbackup._base.schema import OneOrMany, listed, validate_options
from kbackup._base.text import counted, some_of
from kbackup._base.threads import in_background
from kbackup._base.times import Duration, parse_duration
from kbackup._capture.capture import capture
from kbackup._capture.describe import finish_contents
from kbackup._capture.listing import FORBIDDEN
from kbackup._capture.scope import survey
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.selectors import is_label
from kbackup._maintenance.losses import (
    Summary,
    loss_warnings,
    losses_to_record,
    new_losses,
    stored_predecessors,
)
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")


@checked
def backup(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    labels: Mapping[str, str] | None = None,
    ttl: Duration | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    skip_forbidden: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Backup:
    """Save the selected objects, and the cluster-scoped ones that they need, under a new name.

    What cannot be read is stored as a gap, and raises PartialError unless `allow_partial`.
    """
    chosen, client = validate_options(Filters, filters), client_of(cluster)
    lifetime = None if ttl is None else parse_duration(ttl)
    labels = checked_labels(labels)
    recipients = Recipients.make(listed(encrypt_to), passphrase)
    # The cluster's round trips overlap with those to the store.
    identifying, surveying = (
        in_background(client.source),
        in_background(lambda: survey(client, chosen)),
    )
    opened = open_store(store)
    with BackupWriter(
        opened, generated_name("backup") if name is None else name, recipients
    ) as attempt:
        scope, source = surveying(), identifying()
        series = series_of(source.id, chosen, scope.catalog)
        looking_back = in_background(lambda: stored_predecessors(opened, series))
        writer = attempt.contents()
        with reporting(progress) as report, Meter(report, "backup") as meter:
            captured = capture(scope, writer.batch, meter, skip_forbidden)
            contents, details = finish_contents(writer, scope, captured)
        record = attempt.commit(
            source=source,
            series=series,
            labels=labels,
            expires=None if lifetime is None else attempt.started + lifetime,
            contents=contents,
            losses=_compare_with_predecessors(attempt, writer, contents, looking_back),
        )
    warn_about(attempt, writer, details)
    result = load_backup(
        BackupReader(opened, record, Identities(passphrase=passphrase)), unlock=False
    )
    # The caller has seen all this already, even if reading it back would take a key.
    known = {"filters": chosen, "gaps": details.gaps, "unpinned": details.unpinned}
    result = result.model_copy(update=known | {"warnings": (*details.warnings, *attempt.warnings)})
    if not (result.complete or allow_partial):
        raise PartialError(_why_partial(result), result)
    return result


def _compare_with_predecessors(
    attempt: BackupWriter,
    writer: ContentsWriter,
    contents: Contents,
    looking_back: Callable[[], list[Summary]],
) -> tuple[Loss, ...] | None:
    """Warn if the backup has shrunk, and return the losses for its record."""
    try:
        earlier = looking_back()
    except StoreError as error:
        attempt.warnings.append(f"It could not be compared with the backup before it. {error}")
        return None
    new = Summary(
        attempt.name, attempt.started, None, contents, bool(attempt.recipients.public_keys)
    )
    names = {digest: name for name, digest in writer.namespace_digests.items()}
    attempt.warnings += loss_warnings(new, new_losses(new, earlier), names)
    return losses_to_record(new, earlier)


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    for key, value in (labels or {}).items():
        if not (isinstance(key, str) and isinstance(value, str) and is_label(key, value)):
            raise UsageError(f"{key}={value} is not a valid label.")
    return dict(labels or {})


def warn_about(attempt: BackupWriter, writer: ContentsWriter, details: Details) -> None:
    if writer.counts["secrets"] and not attempt.recipients.public_keys:
        attempt.warnings.append(
            f"{counted(writer.counts['secrets'], 'Secret')} stored unencrypted. "
            "Use --encrypt-to, or --exclude-kind secrets."
        )
    if warning := getattr(attempt.store, "write_warning", ""):
        attempt.warnings.append(warning)
    for warning in (*details.warnings, *attempt.warnings):
        log.warning("%s", warning)


def _why_partial(result: Backup) -> str:
    gaps = [gap for gap in result.gaps if not gap.accepted]
    forbidden = all(gap.reason == FORBIDDEN for gap in gaps)
    hint = " Pass --skip-forbidden if that is expected." if forbidden else ""
    return f"The backup {result.name!r} is stored, but lacks {some_of(gaps, 3)}.{hint}"
