"""Telling whether every cluster in a store is being backed up."""

from collections.abc import Mapping
from datetime import timedelta
from threading import Event

from kbackup._api.arguments import wanted_backups, words
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring
from kbackup._base.errors import UsageError
from kbackup._base.schema import OneOrMany
from kbackup._base.times import Duration, parse_duration
from kbackup._calls.public import public
from kbackup._maintenance.store_status import judge_store
from kbackup._results.status import Status
from kbackup.stores import StoreLike, open_store


@public
def status(
    store: StoreLike | None = None,
    *,
    max_age: Duration | None = None,
    max_drill_age: Duration | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    exclude: OneOrMany | None = None,
    expect: OneOrMany | None = None,
    clear_hooks: OneOrMany | None = None,
    identity: Identity | None = None,
    passphrase: str | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
    cancel: Event | None = None,
) -> Status:
    """Judge each cluster and series by its last complete backup. It needs no key and no cluster.

    A store with nothing to judge raises NotFoundError. With a key or `trust`, only the backups
    count whose signatures are right.

    Example:
        if not (status := kbackup.status(store, max_age="2h")):
            print(status)

    Args:
        max_age: How old a series' last complete backup may be, such as "2h". By default any age.
        max_drill_age: Fail a series unless a drill has passed within this time, such as "7d", and
            none has failed since.
        exclude: Leave out these clusters or series, by name, id or glob.
        expect: Clusters that count as missing if they have no backup.
        clear_hooks: First forget the owed post hooks with these ids. It runs nothing.
    """
    limit = None if max_age is None else parse_duration(max_age)
    if limit == timedelta(0):
        raise UsageError("--max-age must be more than zero.")
    drill_limit = None if max_drill_age is None else parse_duration(max_drill_age)
    if drill_limit == timedelta(0):
        raise UsageError("--max-drill-age must be more than zero.")
    keyring = Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name)
    wanted = wanted_backups(None, keyring, labels)
    lists = words(exclude), words(expect), words(clear_hooks)
    return judge_store(open_store(store), keyring, wanted, limit, drill_limit, *lists)
