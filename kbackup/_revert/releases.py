"""Leaving a Helm release's history alone once it has gone on."""

import contextlib
from collections import defaultdict

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._kube.identity import Entry
from kbackup._kube.releases import is_history, revision_of
from kbackup._revert.incident import Incident


def spare_newer_histories(incident: Incident, client: Client) -> None:
    """Take out the records of each release that has a revision after the reverted ones.

    Reverting them would mark a second revision as deployed.
    """
    by_release: dict[str, list[Entry]] = defaultdict(list)
    for entry in filter(is_history, map(incident.entries.__getitem__, sorted(incident.selected))):
        by_release[entry.release].append(entry)
    for release, records in by_release.items():
        namespace, _, name = release.partition("/")
        newest = last = max(map(revision_of, records))
        with contextlib.suppress(ApiError):  # Then the records cannot be written either.
            query = {"labelSelector": f"owner=helm,name={name}"}
            listed = pages(client.transport, records[0].type, namespace, query=query)
            live = (entry for page in listed for entry, _ in page.objects if is_history(entry))
            newest = max(map(revision_of, live), default=0)
        if newest <= last:
            continue
        for entry in records:
            incident.selected.remove(entry.key)
            del incident.rebases[entry.key]
            incident.leave(entry.key, f"its Helm release has gone on to revision {newest}")
        incident.warnings += (
            f"The Helm release {release} has gone on to revision {newest}, so its history is left "
            "alone. If that revision's values or chart still have the reverted changes, correct "
            "them, or the next upgrade brings the changes back.",
        )
