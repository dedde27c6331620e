"""Listing the restores that left a record in a store."""

import logging
from collections.abc import Iterable

from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.restores import RestoreRecord, keys_by_restore, read_restore, read_restores
from kbackup._base.arguments import checked
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.results import Action, identify
from kbackup._results.records import Restore, Restores
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")


@checked
def restores(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster_name: str | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> Restores:
    """The restores that wrote anything, newest first. It needs no key.

    With `name`, only that one, and with its `items`, which need the key of an encrypted backup.
    With `cluster_name`, only those into that cluster, or of its backups.
    """
    opened = open_store(store)
    if name is not None:
        record = read_restore(opened, name)
        return Restores([_as_restore(record, _items(record, Identities(identity, passphrase)))])
    records, unreadable = read_restores(opened, keys_by_restore(opened))
    for other, problem in sorted(unreadable.items()):
        log.warning("The record of %s cannot be read. %s", other, problem)
    if wanted := cluster_name_from(cluster_name):
        own = Overview(opened).briefs(Wanted(wanted))
        clusters, backups = {wanted, *(b.source_id for b in own)}, {b.name for b in own}
        records = [
            each
            for each in records
            if {each.started.cluster.id, each.started.cluster.name} & clusters
            or each.started.backup in backups
        ]
    return Restores(_as_restore(record, ()) for record in records)


def _items(record: RestoreRecord, identities: Identities) -> list[Action]:
    if (results := record.results(identities)) is not None:
        return [Action(**identify(r.key), action=r.action, reason=r.reason) for r in results]
    planned = record.intents(identities).objects
    return [
        Action(**identify(each.key), action=each.action, reason="it was planned")
        for each in planned
    ]


def _as_restore(record: RestoreRecord, items: Iterable[Action]) -> Restore:
    started, ended = record.started, record.ended
    facts = started.model_dump(include=set(Restore.model_fields))
    facts |= ended.model_dump(include={"ended", "counts"}) if ended else {}
    facts["outcome"] = record.outcome
    return Restore(**facts, encrypted=bool(started.recipients), items=tuple(items))
