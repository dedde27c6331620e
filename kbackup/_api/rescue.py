"""Saving the API server's recent past as a backup."""

from collections.abc import Mapping
from datetime import datetime
from threading import Event
from typing import Unpack

from kbackup._api.stored_backup import Backup
from kbackup._archive.encryption import check_one_choice
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Passphrase
from kbackup._archive.layout import check_name, generated_name
from kbackup._archive.protection import public_keys_for, writing_keyring
from kbackup._base.errors import Interrupted, PartialError, UsageError
from kbackup._base.schema import OneOrMany, fields_of, validate_options
from kbackup._base.threads import in_background
from kbackup._base.times import Moment, now, parse_moment, timestamp
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster
from kbackup._display.progress import ProgressOption
from kbackup._display.view import View
from kbackup._model.backup_options import checked_labels
from kbackup._model.filters import FilterArguments, Filters
from kbackup._rescue.keeping import Destination
from kbackup._rescue.read import RescueRequest
from kbackup._rescue.save import save_past
from kbackup._results.backup import why_incomplete
from kbackup._results.rescue import RescueInfo, rescue_view
from kbackup.stores import StoreLike, open_store


class Rescue(Backup, RescueInfo):
    """A backup that was just rescued, with what it holds that the cluster has lost."""

    def _view(self, limit: int | None) -> View:
        return rescue_view(self, limit)


@public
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
    writer_key: KeySource | None = None,
    identity: Identity | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: Passphrase | None = None,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Rescue:
    """Save the selected objects as they were a few minutes ago, with no earlier backup.

    The moment is the last one before `before`, such as "deploy/web", was deleted, or a namespace
    that the filters name; or `at`; or else the oldest that the API server still has.
    What was deleted in the five minutes before that deletion is saved too, if the server
    still has it.
    Nothing is written to the cluster, except the deleted CRDs that `recreate_crds` asks for.

    If it cannot be stored as asked, it is kept in the user's data folder, and PartialError carries
    it unless `allow_partial`. After Ctrl-C Interrupted does, and after `cancel` CancelledError.

    Example:
        rescued = kbackup.rescue(store, before="deploy/web", namespaces="shop")
        kbackup.restore(rescued)

    Args:
        before: Take the last moment before this object, such as "deploy/web", was deleted.
        at: Take this moment: a time with a zone, or "2m" for that long ago.
        recreate_crds: Create deleted CRDs again, without which their objects cannot be read.
    """
    chosen, cluster = validate_options(Filters, filters), cluster or Cluster()
    wanted = RescueRequest(
        chosen, before, _checked_moment(at, before), recreate_crds, skip_forbidden
    )
    name = generated_name("rescue") if name is None else check_name(name)
    known = passphrase if isinstance(passphrase, str) else None
    keyring = writing_keyring(identity, known, writer_key, cluster_name)
    labels, keys = checked_labels(labels), public_keys_for(encrypt_to, no_encryption, keyring)
    check_one_choice(passphrase is not None, no_encryption)
    # Compaction does not wait for a slow store or a passphrase, so reading comes first.
    opening = in_background(lambda: open_store(store))
    destination = Destination(opening, name, keys, passphrase, no_encryption, keyring)
    saved = save_past(cluster, wanted, destination, keyring.cluster, labels, progress)
    result = Rescue(**fields_of(saved.info))
    result._opened = saved.opened
    if saved.was_interrupted:
        raise _RescueInterrupted(result, saved.elsewhere)
    problems = [saved.elsewhere, "" if result.complete else why_incomplete(result)]
    if any(problems) and not allow_partial:
        raise PartialError(" ".join(filter(None, problems)), result)
    saved.opened.warn(*filter(None, [saved.elsewhere]))
    return result


class _RescueInterrupted(Interrupted):
    """Ctrl-C stopped a rescue. `result` holds what had been read."""

    def __init__(self, result: Rescue, message: str) -> None:
        super().__init__(result)
        self.args = (message,)


def _checked_moment(at: Moment | None, before: str | None) -> datetime | None:
    if at is None:
        return None
    if before is not None:
        raise UsageError("Give either --before or --at, not both.")
    moment = parse_moment(at)
    if moment > now():
        raise UsageError(f"{timestamp(moment)} has not come yet. For the present, take a backup.")
    return moment
