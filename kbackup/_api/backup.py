"""Taking a backup."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Literal, Unpack

from kbackup._api.stored_backup import Backup, just_written
from kbackup._archive.encryption import (
    Recipients,
    given_keys,
    may_select_secrets,
    refusal_of_secrets,
)
from kbackup._archive.layout import generated_name
from kbackup._archive.owed_hooks import hook_keys
from kbackup._archive.series import lineage_of
from kbackup._archive.writer import BackupWriter
from kbackup._backups.shrinkage.series import (
    compare_with_predecessors,
    stored_predecessors,
)
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.text import some_of
from kbackup._base.threads import in_background
from kbackup._base.times import Duration, now, parse_duration
from kbackup._capture.capture import capture
from kbackup._capture.describe import describe
from kbackup._capture.listing import FORBIDDEN
from kbackup._capture.revision import choose_pin
from kbackup._capture.scope import survey
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.selectors import is_label
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._model.volumes import SavingOptions
from kbackup.stores import StoreLike, open_store


@checked
def backup(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    ttl: Duration | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    volume_data: Literal["files", "snapshots"] | None = None,
    hooks: bool | None = None,
    mover_image: str | None = None,
    mover_endpoint: str | None = None,
    mover_credentials: str | None = None,
    mover_patch: str | os.PathLike[str] | None = None,
    timeout: Duration | None = None,
    exclude_volumes: OneOrMany | None = None,
    exclude_paths: OneOrMany | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Backup:
    """Save the selected objects, and the cluster-scoped ones that they need, under a new name.

    What cannot be read is stored as a gap, and raises PartialError unless `allow_partial`.
    `cluster_name` is what the store calls the cluster, also after a rebuild.
    `volume_data` also saves what the claims hold, and turns the Pods' `hooks` on.
    `exclude_volumes` leaves out the data of claims, and `exclude_paths` files of every claim.
    Unless `hooks` is False, it first runs the post hooks that an earlier backup has left undone.
    Secrets go to a remote store only with `encrypt_to`, a `passphrase` or `no_encryption`.
    """
    chosen, client = validate_options(Filters, filters), client_of(cluster)
    lifetime = None if ttl is None else parse_duration(ttl)
    labels, cluster_name = checked_labels(labels), cluster_name_from(cluster_name)
    recipients = Recipients.make(given_keys(encrypt_to), passphrase, no_encryption)
    movers = saving_options(
        volume_data,
        mover_image=mover_image,
        mover_endpoint=mover_endpoint,
        mover_credentials=mover_credentials,
        mover_patch=mover_patch,
        timeout=timeout,
        exclude_volumes=exclude_volumes,
        exclude_paths=exclude_paths,
    )
    started = now()  # Before the revision is chosen, so the date never overstates the contents.
    # The cluster's round trips overlap with those to the store.
    identifying = in_background(client.source)
    surveying = in_background(lambda: survey(client, chosen))
    pinning = in_background(lambda: choose_pin(surveying()))
    opened, name = open_store(store), generated_name("backup") if name is None else name
    hooking = in_background(lambda: hook_keys(opened))
    saver = None
    if volume_data or hooks:
        from kbackup._volumes.saving import VolumeSaver

        saver = VolumeSaver(client, opened, volume_data, hooks is not False, movers)
    refusal = refusal_of_secrets(opened, recipients, no_encryption)
    if refusal and not may_select_secrets(chosen):
        refusal = None  # Then nothing has to wait in memory.
    writer = BackupWriter(opened, name, recipients, started, secrets_refusal=refusal)
    with writer, ExitStack() as stack:
        scope, source = surveying(), identifying()
        lineage = lineage_of(
            source, cluster_name, chosen, scope.catalog, volume_data, movers.exclusions
        )
        owed = []
        if keys := hooking():
            from kbackup._volumes.owed import Reach, run_owed_hooks

            seen = None if chosen.namespace_selector else lineage.series
            reach = Reach(source, scope.wanted_namespaces, seen)
            owed = run_owed_hooks(client, opened, keys, reach, may_run=hooks is not False)
        predecessors = in_background(lambda: stored_predecessors(opened, lineage))
        if saver:
            saver.check(scope.catalog)
            stack.callback(lambda: saver.close(writer.may_be_committed))
        with reporting(progress) as report, Meter(report, "backup") as meter:
            note = saver.note if saver else None
            pin = pinning()
            captured = capture(scope, pin, writer.contents.batch, meter, skip_forbidden, note)
            writer.release()  # A store that fails must do so before any hook runs.
            details = describe(scope, captured, writer.contents.counts, bool(volume_data))
            if saver:
                details = saver.run(details, writer, lineage, meter, labels, owed)
            is_one_moment = not details.unpinned and (saver is None or saver.is_of_one_moment)
            contents = writer.contents.finish(details, captured.catalog, is_one_moment)
        places = saver.places if saver else ()
        record = writer.commit(
            contents,
            **lineage._asdict(),
            labels=labels,
            expires=None if lifetime is None else writer.started + lifetime,
            losses=compare_with_predecessors(writer, contents, predecessors, places),
            volumes=places,
        )
    result = just_written(writer, record, details, passphrase)
    result = result.model_copy(update={"filters": chosen})  # Even if they are stored encrypted.
    if not (result.complete or allow_partial):
        raise PartialError(why_partial(result), result)
    return result


def saving_options(volume_data: str | None, **given: object) -> SavingOptions:
    """Validate the options for volume data, and refuse those that would have no effect."""
    if volume_data not in (None, "files", "snapshots"):
        raise UsageError(f"volume_data is 'files' or 'snapshots', not {volume_data!r}.")
    options = validate_options(SavingOptions, given)
    if volume_data != "files":
        if any(name.startswith("mover_") for name in options.model_fields_set):
            raise UsageError("The --mover options are for --volume-data files.")
        if options.exclude_paths:
            raise UsageError("--exclude-path is for --volume-data files.")
    if not volume_data and (options.exclude_volumes or "timeout" in options.model_fields_set):
        raise UsageError("--exclude-volume and --timeout are for --volume-data.")
    return options


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    for key, value in (labels or {}).items():
        if not (isinstance(key, str) and isinstance(value, str) and is_label(key, value)):
            raise UsageError(f"{key}={value} is not a valid label.")
    return dict(labels or {})


def why_partial(result: Backup) -> str:
    gaps = [gap for gap in result.gaps if not gap.accepted]
    forbidden = all(gap.reason == FORBIDDEN for gap in gaps)
    hint = " Pass --skip-forbidden if that is expected." if forbidden else ""
    return f"The backup {result.name!r} is stored, but lacks {some_of(gaps, 3)}.{hint}"
