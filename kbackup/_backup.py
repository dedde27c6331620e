"""Taking one backup, from the survey of the cluster to the commit of its record."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from kbackup._archive.encryption import may_select_secrets, refuse_readable_dumps
from kbackup._archive.layout import generated_name
from kbackup._archive.owed_hooks import Debt, hook_keys
from kbackup._archive.protection import Protection
from kbackup._archive.records import Details
from kbackup._archive.series import Lineage, lineage_of
from kbackup._archive.writer import BackupWriter
from kbackup._backups.opened import OpenedBackup
from kbackup._backups.shrinkage.series import (
    compare_with_predecessors,
    signed_since,
    stored_predecessors,
)
from kbackup._base.threads import in_background
from kbackup._base.times import now
from kbackup._capture.capture import capture
from kbackup._capture.describe import describe
from kbackup._capture.revision import choose_pin
from kbackup._capture.scope import Scope, survey
from kbackup._capture.sinks import OnObject
from kbackup._cluster.client import Client
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.identity import Entry
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.unmatched import Unmatched
from kbackup.stores import Store, StoredKey, StoreLike, open_store
from kbackup.stores._view import refuse_view

if TYPE_CHECKING:
    from kbackup._volumes.dumps.saving import DumpSaver
    from kbackup._volumes.saving import VolumeSaver


def take_backup(
    store: StoreLike | None,
    name: str | None,
    client: Client,
    filters: Filters,
    options: BackupOptions,
    protection: Protection,
    progress: ProgressOption,
) -> OpenedBackup:
    """Save the selected objects, with their data on request, and commit the backup."""
    protection.check_name(name)
    started = now()  # Before the revision is chosen, so the date never overstates the contents.
    # The cluster's round trips overlap with those to the store.
    identifying = in_background(client.source)
    surveying = in_background(lambda: survey(client, filters))
    pinning = in_background(lambda: choose_pin(surveying()))
    opened, name = open_store(store), generated_name("backup") if name is None else name
    refuse_view(opened)
    hooking = in_background(lambda: hook_keys(opened))
    saver = _saver(client, opened, options)
    dumper = _dumper(client, options)
    if dumper:
        refuse_readable_dumps(opened, protection.recipients, protection.is_declined)
    # Without Secrets, nothing has to wait in memory for the choice of encryption.
    refusal = protection.refusal(opened) if may_select_secrets(filters) else None
    signer, keyring = protection.signer_in(opened), protection.keyring
    if signer:  # A passphrase's key takes a second to derive.
        in_background(lambda: signer.in_cluster(identifying().id).public_key)
    writer = BackupWriter(
        opened, name, protection.recipients, started, signer=signer, secrets_refusal=refusal
    )
    with writer, ExitStack() as stack:
        scope, source = surveying(), identifying()
        lineage = lineage_of(source, keyring.cluster, filters, scope.catalog, options.of_series)
        owed = _run_owed_hooks(scope, opened, hooking(), lineage, options.hooks is not False)
        predecessors = in_background(
            lambda: stored_predecessors(opened, lineage, keyring if signer else None)
        )
        if saver:
            saver.check(scope.catalog)
            stack.callback(lambda: saver.close(writer.may_be_committed))
        with reporting(progress) as report, Meter(report, "backup") as meter:
            # That a cluster has no object of some kind is usual.
            unmatched = Unmatched(scope.selection, with_kinds=False)
            note, batch = _noting(saver, dumper, unmatched), writer.contents.batch
            captured = capture(scope, pinning(), batch, meter, options.skip_forbidden, note)
            if writer.contents.counts:  # An empty backup has a warning of its own.
                captured.warnings.extend(unmatched.warnings())
            writer.release()  # A store that fails must do so before any hook runs.
            with_data = bool(options.volume_data or options.dumps)
            details = describe(scope, captured, writer.contents.counts, with_data)
            if dumper:  # First, since a hook may freeze the database.
                details = dumper.run(
                    details, writer.contents.dumps, meter, bool(options.volume_data)
                )
            if saver:
                details = saver.run(details, writer, lineage, meter, options.labels, owed)
            is_one_moment = not details.unpinned and (saver is None or saver.is_of_one_moment)
            is_one_moment &= not _has_several_moments(details)
            contents = writer.contents.finish(details, captured.catalog, is_one_moment)
        places = saver.places if saver else ()
        record = writer.commit(
            contents,
            **lineage._asdict(),
            labels=options.labels,
            expires=None if options.ttl is None else writer.started + options.ttl,
            losses=compare_with_predecessors(writer, contents, predecessors, places),
            signed_since=signed_since(predecessors),
            volumes=places,
        )
    return OpenedBackup.just_written(writer, record, details, keyring)


def _saver(client: Client, store: Store, options: BackupOptions) -> "VolumeSaver | None":
    if not (options.volume_data or options.hooks):
        return None
    from kbackup._volumes.saving import VolumeSaver  # Most backups need not import it.

    return VolumeSaver(client, store, options.volume_data, options.runs_hooks, options)


def _dumper(client: Client, options: BackupOptions) -> "DumpSaver | None":
    if not options.dumps:
        return None
    from kbackup._volumes.dumps.saving import DumpSaver

    return DumpSaver(client, options)


def _noting(*savers: "VolumeSaver | DumpSaver | Unmatched | None") -> OnObject | None:
    """Return the function that shows each object to the savers, if there are any."""
    notes = [saver.note for saver in savers if saver]

    def note(entry: Entry, body: bytes) -> None:
        for each in notes:
            each(entry, body)

    return note if notes else None


def _has_several_moments(details: Details) -> bool:
    """Return whether a dump was taken at another moment than other data that was in use."""
    in_use = [each for each in details.volumes or () if each.consistency != "idle"]
    return bool(details.dumps) and len([*(details.dumps or ()), *in_use]) > 1


def _run_owed_hooks(
    scope: Scope, store: Store, keys: list[StoredKey], lineage: Lineage, may_run: bool
) -> list[Debt]:
    """Run the post hooks that an earlier backup has left undone."""
    if not keys:
        return []
    from kbackup._volumes.owed import Reach, run_owed_hooks

    seen = None if scope.selection.filters.namespace_selector else lineage.series
    reach = Reach(lineage.source, scope.wanted_namespaces, seen)
    return run_owed_hooks(scope.client, store, keys, reach, may_run=may_run)
