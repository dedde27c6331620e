"""Copying a backup, or all of them, to another store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Event
from typing import Any, Unpack

from kbackup._api.stored_backup import Backup, as_backup, opened_of
from kbackup._archive.encryption import given_keys, public_keys
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._archive.overview import Wanted
from kbackup._base.errors import PartialError
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._calls.public import public
from kbackup._cluster.cluster import client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._maintenance.copying.backup import CopyJob, copy_backup
from kbackup._maintenance.copying.keys import CopyKeys
from kbackup._maintenance.copying.store import copy_store
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._results.copies import Copies, named_reason
from kbackup.stores import StoreLike, open_store
from kbackup.stores._view import refuse_view


@public
def copy(
    backup: Backup,
    to: StoreLike,
    name: str | None = None,
    *,
    writer_key: KeySource | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_unsigned: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Backup:
    """Copy a backup, or the part that the filters select, checking each file on both sides.

    A `writer_key`, `encrypt_to` or a `passphrase` gives the copy new keys. Otherwise it keeps its
    keys and its signature, and needs none of them. The Secrets of a plain backup go to a remote
    store only with `no_encryption`. A backup that is not trusted needs `allow_unsigned`.

    Example:
        kbackup.copy(kbackup.open(store, "nightly"), "s3://acme/offsite")

    Args:
        to: The store that gets the copy: a folder, a URL or a Store.
        name: The copy's name. By default the backup's.
    """
    reader = opened_of(backup).reader
    keyring = reader.keyring.with_keys(writer_key, allow_unsigned=allow_unsigned)
    public, name = public_keys(given_keys(encrypt_to)), backup.name if name is None else name
    keys = CopyKeys(
        reader.store, keyring, writer_key is not None, public, passphrase, no_encryption
    )
    with _job(to, keys, filters, progress) as job:
        copied, problem = copy_backup(reader.record, name, job)
    result = as_backup(copied)
    if problem:
        raise PartialError(f"{name!r} was copied to {job.to.url}, but {problem}", result)
    return result


@public
def copy_all(
    store: StoreLike | None,
    to: StoreLike,
    *,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    old_passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_unsigned: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Copies:
    """Copy each backup with this cluster name and these labels, and the records of restores.

    It takes what `copy` takes. `identity`, `old_passphrase` and `trust` open and check the
    originals. Run again, it copies only what is new. If one copy fails, the others go on, and it
    raises PartialError unless `allow_partial`.

    Example:
        kbackup.copy_all("s3://acme/prod", "s3://acme/offsite", labels={"schedule": "daily"})

    Args:
        to: The store that gets the copies: a folder, a URL or a Store.
        cluster_name: Only the backups of the cluster with this name. By default
            $KBACKUP_CLUSTER_NAME.
        labels: Only the backups with these labels.
        old_passphrase: The passphrase that opens the originals, or a function that asks for it.
    """
    keyring = Keyring(identity, old_passphrase, trust, writer_key, allow_unsigned)
    public, opened = public_keys(given_keys(encrypt_to)), open_store(store)
    keys = CopyKeys(opened, keyring, writer_key is not None, public, passphrase, no_encryption)
    with _job(to, keys, filters, progress) as job:
        result = copy_store(Wanted(cluster_name_from(cluster_name), labels or {}), job)
    if not (result.complete or allow_partial):
        first = next(each for each in result.items if each.action == "fail")
        raise PartialError(f"Not everything was copied. {named_reason(first)}", result)
    return result


@contextmanager
def _job(
    to: StoreLike, keys: CopyKeys, filters: Mapping[str, Any], progress: ProgressOption
) -> Iterator[CopyJob]:
    chosen, store = validate_options(Filters, filters), open_store(to)
    refuse_view(store)
    volumes = StoredVolumes(keys.store, lambda: client_of(None))
    with reporting(progress) as callback, Meter(callback, "copy") as meter:
        yield CopyJob(store, keys, chosen, volumes, meter)
