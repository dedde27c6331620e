"""Listing the restores that left a record in a store."""

import logging
from typing import Any

from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.overview import Overview, Wanted
from kbackup._archive.restores import RestoreRecord, keys_by_restore, read_restore, read_restores
from kbackup._archive.signatures import is_known_as_signed
from kbackup._model.results import Action, identify
from kbackup._results.records import Restore, Restores
from kbackup.stores import Store

log = logging.getLogger("kbackup")


def describe_restore(store: Store, name: str, keyring: Keyring) -> Restore:
    """Describe one restore with its objects, gaps and warnings, which may need a key."""
    record = read_restore(store, name)
    _warn_of_untrusted(store, [record], keyring)
    intents, results = record.intents(keyring), record.results(keyring)
    if results is None:
        rows = [(each.key, each.action, "it was planned") for each in intents.objects]
    else:
        rows = [(each.key, each.action, each.reason) for each in results]
    items = [Action(**identify(key), action=action, reason=why) for key, action, why in rows]
    return _as_restore(record, items=items, gaps=intents.gaps, warnings=intents.warnings)


def list_restores(store: Store, keyring: Keyring) -> Restores:
    """List the restores, newest first.

    With a cluster's name, list only those into that cluster or from its backups.
    """
    records, unreadable = read_restores(store, keys_by_restore(store))
    _warn_of_untrusted(store, records, keyring)
    for name, problem in sorted(unreadable.items()):
        log.warning("The record of %s cannot be read. %s", name, problem)
    if cluster_name := keyring.cluster:
        own = Overview(store).briefs(Wanted(cluster_name))
        clusters, backups = {cluster_name, *(b.source_id for b in own)}, {b.name for b in own}
        records = [
            each
            for each in records
            if {each.started.cluster.id, each.started.cluster.name} & clusters
            or each.started.backup in backups
        ]
    return Restores(map(_as_restore, records))


def _warn_of_untrusted(store: Store, records: list[RestoreRecord], keyring: Keyring) -> None:
    problems = {each.started.name: each.verdict(keyring).problem for each in records}
    if is_known_as_signed(store, keyring):
        for name in filter(problems.get, problems):
            log.warning("The record of %s is not trusted: %s.", name, problems[name])


def _as_restore(record: RestoreRecord, **details: Any) -> Restore:
    started, ended = record.started, record.ended
    facts = started.model_dump(include=set(Restore.model_fields))
    facts |= ended.model_dump(include={"ended", "counts"}) if ended else {}
    return Restore(**facts, outcome=record.outcome, encrypted=bool(started.recipients), **details)
