"""Capturing a snapshot's objects from the API server that decodes them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import msgspec

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.records import Details
from kbackup._base.threads import poll
from kbackup._capture.capture import capture
from kbackup._capture.describe import describe
from kbackup._capture.revision import Pin
from kbackup._capture.scope import Scope, survey
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._cluster.lists import pages
from kbackup._importing.etcd import origin
from kbackup._importing.etcd.account import Account, summary
from kbackup._importing.etcd.definitions import SnapshotCrds
from kbackup._importing.etcd.fidelity import check_decoding
from kbackup._importing.etcd.past import PastClient
from kbackup._importing.etcd.revisions import RevisionSink
from kbackup._importing.etcd.snapshot import Snapshot
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import API_SERVICE, ResourceType
from kbackup._kube.manifests import decode, dig
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter

Pairs = Iterable[tuple[bytes, bytes]]

_DISCOVERY_SECONDS = 60
_KEYS_PER_REPORT = 500


@dataclass(frozen=True)
class Load:
    """The keys and values to load into a decoding server. Keys lack their prefix."""

    release: str
    """The snapshot's Kubernetes release, or "" if it cannot be told."""
    all_apis: bool
    """Whether there are objects in alpha or beta versions, which are not served by default."""
    past: Callable[[], Pairs]
    """Objects that can be read at one revision, and are gone before the server starts."""
    present: Callable[[], Pairs]
    """Objects that the server works with."""


StartServer = Callable[[Load], AbstractContextManager[tuple[Client, int]]]
"""A function that gives a client of the server, and the revision that has the past objects."""


@dataclass(frozen=True)
class Decoded:
    """What is known of the objects that were written."""

    details: Details
    catalog: Catalog
    release: str


def import_objects(
    snapshot: Snapshot, filters: Filters, start: StartServer, writer: ContentsWriter, meter: Meter
) -> Decoded:
    """Write the selected objects, as a backup of the cluster would have."""
    snapshot.sort_keys(filters, meter)
    definitions, release = SnapshotCrds(snapshot), origin.release_of(snapshot)
    load = Load(
        release,
        _has_unstable_versions(snapshot),
        lambda: _without_prefix(snapshot, _waiting(snapshot, meter)),
        lambda: _without_prefix(snapshot, definitions.without_webhooks()),
    )
    # Each further server is started without some objects that the one before could not read.
    while True:
        with start(load) as (present, revision):
            server, client = present.source().version, PastClient(present, revision)
            if check_decoding(snapshot, client, _catalog(client, definitions), server, meter):
                scope = _survey(snapshot, client, filters, definitions)
                pin = Pin(str(revision), frozenset(type.id for type in scope.catalog))
                details, catalog = _capture(snapshot, scope, pin, server, writer, meter)
                break
    warnings = (
        *details.warnings,
        *snapshot.warnings,
        *origin.release_warnings(release, server),
        summary(snapshot.ledger, snapshot.keys.revision),
    )
    return Decoded(details.model_copy(update={"warnings": warnings}), catalog, release)


def _has_unstable_versions(snapshot: Snapshot) -> bool:
    versions = (version for _, version, is_protobuf in snapshot.ledger.types() if is_protobuf)
    return any("alpha" in version or "beta" in version for version in versions)


def _waiting(snapshot: Snapshot, meter: Meter) -> Iterator[tuple[bytes, bytes]]:
    for count, row in enumerate(snapshot.ledger.waiting()):
        if count % _KEYS_PER_REPORT == 0:
            meter.advance(0, f"loading the sandbox, {count:,} objects")
        yield row.key, snapshot.value(row.key)
    meter.advance(0, "starting the API server")


def _without_prefix(snapshot: Snapshot, pairs: Pairs) -> Pairs:
    return ((key.removeprefix(snapshot.prefix), value) for key, value in pairs)


def _catalog(client: Client, definitions: SnapshotCrds) -> Catalog:
    """Wait until discovery lists the types of the CRDs. Objects of any that it lacks are gaps."""

    def lists_every_type() -> bool:
        return definitions.served <= {type.id for type in discover(client.transport)}

    poll(lists_every_type, _DISCOVERY_SECONDS)
    return discover(client.transport)


def _survey(
    snapshot: Snapshot, client: Client, filters: Filters, definitions: SnapshotCrds
) -> Scope:
    # Where namespaces or CRDs are gaps, filters may well name what the server does not have.
    unreadable = {tally.place.resource for tally in snapshot.ledger.tallies()}
    is_blind = not unreadable.isdisjoint(("namespaces", "customresourcedefinitions"))
    is_blind |= not snapshot.has_system_namespace  # It may lack other Namespaces too.
    scope = survey(client, filters, lenient=is_blind)
    return replace(
        scope,
        catalog=Catalog(scope.catalog, scope.catalog.unavailable | _aggregated(scope)),
        types=[_in_version(type, definitions.read_in.get(type.id)) for type in scope.types],
        expects_more_namespaces=is_blind,
    )


def _in_version(type: ResourceType, version: str | None) -> ResourceType:
    if version is None:
        return type
    others = (each for each in type.versions if each != version)
    return msgspec.structs.replace(type, version=version, versions=(version, *others))


def _aggregated(scope: Scope) -> dict[str, str]:
    """Return the groups that the cluster left to other servers."""
    type = scope.catalog.named(API_SERVICE)
    listed = pages(scope.client.transport, type) if type else ()
    specs = (decode(body)["spec"] for page in listed for _, body in page.objects)
    reason = "an aggregated API server has these objects, so a snapshot cannot give them"
    return {spec.get("group", ""): reason for spec in specs if dig(spec, "service")}


def _capture(
    snapshot: Snapshot, scope: Scope, pin: Pin, server: str, writer: ContentsWriter, meter: Meter
) -> tuple[Details, Catalog]:
    captured = capture(
        scope, pin, lambda: RevisionSink(writer.batch(), snapshot.ledger), meter, False
    )
    failed_lists = [gap for each in captured.lists for gap in each.gaps]
    own_gaps = Account(snapshot, scope, server).close(failed_lists)
    # A list that asked for the present was pinned all the same.
    captured = replace(captured, gaps=[*own_gaps, *captured.gaps], unpinned=[])
    if not writer.counts:
        return Details(
            gaps=tuple(captured.gaps), warnings=(scope.selection.why_empty(),)
        ), scope.catalog
    return describe(scope, captured, writer.counts), captured.catalog
