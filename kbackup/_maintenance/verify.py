"""Checking every stored byte of a backup."""

import logging
from collections.abc import Iterable

from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.commits import is_deleted
from kbackup._archive.drills import DRILLS, DrillKey, list_drills, read_drill
from kbackup._archive.envelope import NewerFormatError
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.format import decode_changes
from kbackup._archive.log.reader import Timeline
from kbackup._archive.objects import read_objects
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents
from kbackup._archive.restores import has_begun, keys_by_restore, prefix_of, read_restore
from kbackup._archive.signatures import (
    ask_if_needed,
    how_to_accept,
    is_known_as_signed,
    must_be_signed,
    read_backup,
    signing_began,
    where_whole,
)
from kbackup._backups.drills import DrillReader, prefixes_of
from kbackup._backups.hidden import hidden_among
from kbackup._backups.latest import find_latest
from kbackup._backups.named import find_named
from kbackup._base.errors import DamagedError, EncryptionError, Error, NotFoundError, StoreError
from kbackup._base.threads import map_each, run_each
from kbackup._base.times import now
from kbackup._maintenance.volume_data import StoredVolumes, UncheckedError
from kbackup._model.objects import checked_manifest
from kbackup._model.progress import Meter
from kbackup._results.verification import Verification, Verified
from kbackup.stores import KeyArchivedError, KeyMissingError, Store

log = logging.getLogger("kbackup")


def verify_backups(
    store: Store,
    name: str | None,
    wanted: Wanted,
    keyring: Keyring,
    volumes: StoredVolumes,
    meter: Meter,
) -> Verification:
    """Verify the named backup, or else all wanted ones and the records of restores and drills."""
    ask_if_needed(store, keyring)
    could_check = keyring.known_passphrase is not None
    if name is None:
        overview = Overview(store)
        items = _verify_all(overview, wanted, keyring, volumes, meter)
        items += _damaged_restores(store, keyring)
        items += _damaged_drills(overview, wanted, keyring)
    else:
        items = [
            _verify_one(store, _resolved(store, name, wanted, keyring), keyring, volumes, meter)
        ]
    if keyring.known_passphrase and not could_check:  # It was asked for, and checks signatures too.
        return verify_backups(store, name, wanted, keyring, volumes, meter)
    items = [_with_advice(store, keyring, item) for item in items]
    return Verification(items=tuple(sorted(items, key=lambda item: item.name)))


def _with_advice(store: Store, keyring: Keyring, item: Verified) -> Verified:
    """Say once, with the first problem, at what time the bucket has a damaged backup whole."""
    if item.ok or item.unchecked or not (advice := where_whole(store, keyring, item.name)):
        return item
    first, *others = (each.removesuffix(advice) for each in item.problems)
    return item.model_copy(update={"problems": (first + advice, *others)})


def _hidden(store: Store, wanted: Wanted, keyring: Keyring, listed: set[str]) -> list[Verified]:
    """Return the locked backups whose records are deleted, so that nothing lists them."""
    return [
        Verified(name=each.name, ok=False, problems=(f"It is locked, yet {each.what}.",))
        for each in hidden_among(store, wanted, keyring)
        if each.name not in listed
    ]


def _resolved(store: Store, name: str, wanted: Wanted, keyring: Keyring) -> str:
    """Return the name under which `latest`, or a cluster's own log, is stored."""
    if name == "latest":
        latest = find_latest(store, wanted, keyring)
        for warning in latest.warnings:
            log.warning("%s", warning)
        return latest.reader.record.name
    try:
        return find_named(store, name, wanted.cluster_name, None, keyring).reader.record.name
    # Verifying the backup reports this error.
    except (DamagedError, NewerFormatError, KeyArchivedError):
        return name


def _verify_one(
    store: Store, name: str, keyring: Keyring, volumes: StoredVolumes, meter: Meter
) -> Verified:
    try:
        record = read_backup(store, keyring, name)
    except (DamagedError, NewerFormatError, KeyArchivedError) as error:
        return _failed(name, error)
    reader = BackupReader(store, record, keyring)
    if (
        reader.verdict.problem
        and must_be_signed(store, keyring)
        and (untrusted := _if_untrusted(reader)) is not None
    ):
        return untrusted
    result = _with_volumes(_verified(reader, meter), reader, volumes, meter, of_all=False)
    if result is None:
        raise NotFoundError(f"{name!r} was deleted while it was being verified.")
    return result


def _verify_all(
    overview: Overview, wanted: Wanted, keyring: Keyring, volumes: StoredVolumes, meter: Meter
) -> list[Verified]:
    store = overview.store
    commits, unreadable = overview.commits(lambda: overview.briefs(wanted)), overview.unreadable
    hidden = _hidden(store, wanted, keyring, set(overview.names))
    if not (commits or unreadable or hidden):
        others = overview.other_clusters(wanted)
        raise NotFoundError(f"There are no backups{wanted} to verify in {store.url}.{others}")
    results = [*hidden, *(_failed(each.name, each.error) for each in unreadable)]
    must_be_signed(store, keyring)
    began = signing_began(store, keyring, commits)
    for commit in commits:
        reader = BackupReader(store, commit.record, keyring)
        # A passphrase signs unasked, so its earlier backups must not raise an alarm.
        is_early = began and commit.stored < began and not commit.record.signature
        if (keyring.trusted_keys.is_declared or not is_early) and (
            untrusted := _if_untrusted(reader)
        ) is not None:
            results.append(untrusted)
            continue
        try:
            result = _verified(reader, meter)
        except EncryptionError as error:  # Its checksums are right, but the key does not open it.
            name, problems = commit.record.name, (str(error),)
            result = Verified(name=name, ok=False, unchecked=True, problems=problems)
        if (result := _with_volumes(result, reader, volumes, meter, of_all=True)) is not None:
            results.append(result)
        else:
            log.info("%s was deleted while it was being verified.", commit.record.name)
    return results


def _if_untrusted(reader: BackupReader) -> Verified | None:
    """Return the result for a backup that a restore would refuse. It may be of any size."""
    store, keyring, record = reader.store, reader.keyring, reader.record
    problem = reader.verdict.problem
    if not problem or keyring.allow_unsigned or not is_known_as_signed(store, keyring):
        return None
    said = f"The backup {record.name!r} is not trusted: {problem}."
    problems = (f"{said} {how_to_accept(record.signature, 'verify')}",)
    return Verified(name=record.name, ok=False, untrusted=True, problems=problems)


def _damaged_restores(store: Store, keyring: Keyring) -> list[Verified]:
    """Check the records of restores, which undo needs, and return those that are damaged."""

    def problem(name: str) -> str:
        try:
            record = read_restore(store, name)
            record.check_files()
            # One with no signature may be from someone who can only check them, and undo asks.
            why = record.started.signature and record.verdict(keyring).problem
            if (
                why
                and keyring.identities
                and is_known_as_signed(store, keyring)
                and not keyring.allow_unsigned
            ):
                return f"Its record is not trusted: {why}."
        except NotFoundError:
            return "The start of its record is missing." if has_begun(name, keys[name]) else ""
        except DamagedError as error:
            return str(error)
        except (NewerFormatError, KeyArchivedError) as error:
            log.warning("The record of %s was not checked. %s", name, error)
        return ""

    keys = keys_by_restore(store)
    found = zip(keys, map_each(problem, keys, PARALLEL_TRANSFERS), strict=True)
    problems = {name: problem for name, problem in found if problem}
    advice = "This restore cannot be undone. `kbackup delete {}` removes its record."
    return [
        Verified(name=prefix_of(name), ok=False, problems=(problems[name], advice.format(name)))
        # What a prune has removed meanwhile is no damage.
        for name in (keys_by_restore(store) if problems else ())
        if name in problems
    ]


def _damaged_drills(overview: Overview, wanted: Wanted, keyring: Keyring) -> list[Verified]:
    """Check the records of the wanted backups' drills, and return those that are damaged."""
    store, trusted = overview.store, keyring.trusted_keys
    reader = DrillReader(store, keyring, now(), is_signed=False)
    # A writer key or a passphrase does not know each key that has signed in years of drills.
    knows_signers = trusted.identities or trusted.trust_file

    def problem(listed: DrillKey) -> str:
        try:
            record = read_drill(store, listed)
            # One with no signature may be from someone who can only check them, and status warns.
            if record.signature and knows_signers and (why := reader.why_refused(record)):
                return f"Its record is not trusted: {why}."
        except KeyMissingError:
            pass  # What a prune has removed meanwhile is no damage.
        except DamagedError as error:
            return str(error)
        except (NewerFormatError, KeyArchivedError) as error:
            log.warning("The record %s was not checked. %s", listed.key, error)
        return ""

    prefixes = {DRILLS} if wanted == Wanted() else prefixes_of(overview.briefs(wanted))
    keys = [each for prefix in prefixes for each in list_drills(store, prefix)]
    advice = "This record proves nothing. To be rid of it, remove its file from the store."
    return [
        Verified(name=listed.key, ok=False, problems=(found, advice))
        for listed, found in zip(keys, map_each(problem, keys, PARALLEL_TRANSFERS), strict=True)
        if found
    ]


def _with_volumes(
    result: Verified | None,
    reader: BackupReader,
    volumes: StoredVolumes,
    meter: Meter,
    of_all: bool,
) -> Verified | None:
    """Add the check of a sound backup's volume data."""
    record = reader.record
    if result is None or not (result.ok and record.volumes):
        return result
    volumes.learn_passwords(reader)
    try:
        problems = tuple(volumes.problems(record, meter, of_all=of_all))
    except UncheckedError as error:
        return result.model_copy(update={"ok": False, "unchecked": True, "problems": (str(error),)})
    if problems and is_deleted(reader.store, record):
        return None
    found = {"ok": not problems, "problems": problems, "volumes": len(record.volumes)}
    return result.model_copy(update=found)


def _failed(name: str, error: Error) -> Verified:
    archived = isinstance(error, KeyArchivedError)
    return Verified(name=name, ok=False, problems=(str(error),), archived=archived)


def _verified(reader: BackupReader, meter: Meter) -> Verified | None:
    """Verify a backup, or return None if it is gone. What a prune removes is no damage."""
    while True:
        timeline = None if reader.record.contents else Timeline(reader)
        try:
            result = _check(reader, timeline, meter)
        except (DamagedError, KeyArchivedError) as error:
            result = _failed(reader.record.name, error)
        if result.ok:
            return result.model_copy(update={"signed": not reader.verdict.problem})
        if is_deleted(reader.store, reader.record):
            return None
        if timeline is None or Timeline(reader).first == timeline.first:
            return result


def _check(reader: BackupReader, timeline: Timeline | None, meter: Meter) -> Verified:
    """Check the checksums. If they are right and a key is offered, unlock and decode."""
    record = reader.record
    segments, problems = timeline.sound_segments() if timeline else ([], [])
    blobs = [*record.blobs, *(blob for segment in segments for blob in segment.blobs)]
    problems += _check_digests(reader, blobs, meter)
    dumps = record.dump_count
    can_ask = record.wrapped_key and reader.keyring.passphrase is not None
    if problems or not (reader.is_readable or can_ask):
        return Verified(name=record.name, ok=not problems, problems=tuple(problems), dumps=dumps)
    reader.unlock()
    if record.contents:
        problems += _check_objects(reader, record.contents)
    for segment in segments:
        if segment.base:
            problems += _check_objects(reader, segment.base.contents)
        if segment.changes:
            problems += _check_changes(reader, segment.changes)
    return Verified(
        name=record.name, ok=not problems, decoded=True, problems=tuple(problems), dumps=dumps
    )


def first_problem(reader: BackupReader, blobs: Iterable[Blob]) -> str:
    """Return why these files cannot be relied on, or "" if they can. This needs no key."""
    try:
        run_each(reader.fetch, blobs, PARALLEL_TRANSFERS)
    except DamagedError as error:
        return f"it is damaged: {error}"
    except StoreError as error:
        return f"it cannot be verified: {error}"
    return ""


def _check_digests(reader: BackupReader, blobs: list[Blob], meter: Meter) -> list[str]:
    """Return what is wrong with each of these files. This needs no key."""

    def problem(blob: Blob) -> str:
        try:
            reader.fetch(blob)
        except DamagedError as error:
            return str(error)
        finally:
            meter.advance(1, reader.record.name)
        return ""

    return list(filter(None, map_each(problem, blobs, PARALLEL_TRANSFERS)))


def _check_changes(reader: BackupReader, blob: Blob) -> list[str]:
    try:
        data = reader.read(blob)
        lines = data.split(b"\n")
        for change in decode_changes(data, blob):
            checked_manifest(change.entry, lines[min(change.entry.line, len(lines) - 1)])
    except DamagedError as error:
        return [str(error)]
    return []


def _check_objects(reader: BackupReader, contents: Contents) -> list[str]:
    """Check that the index leads to every object and dump, and that each can be decoded."""
    try:
        objects = read_objects(reader, contents)
        entries = objects.all_entries()
        count = sum(1 for pair in objects.read(entries) if checked_manifest(*pair))
        for dump in objects.dumps:
            dump.check()
    except DamagedError as error:
        return [str(error)]
    return [] if count == contents.objects else [f"It has {count} objects, not {contents.objects}."]
