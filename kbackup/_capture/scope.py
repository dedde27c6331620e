"""What the filters select in one cluster, and which lists will fetch it."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import msgspec

from kbackup._base.errors import ClusterError
from kbackup._base.threads import in_background, map_each
from kbackup._cluster.client import Client
from kbackup._cluster.discovery import discover
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import FEW, METADATA_ONLY, MOST_PARALLEL_LISTS, pages
from kbackup._cluster.releases import live_release_claims
from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.identity import Entry, Key, ResourceType, is_builtin_group
from kbackup._kube.manifests import dig
from kbackup._kube.releases import is_config_map_record
from kbackup._kube.types.constants import CRDS, NAMESPACES, SECRETS
from kbackup._model.filters import Filters
from kbackup._model.results import Gap
from kbackup._model.selection import NamespaceLabels, Selection, opted_out

# Most types fit into their first page, and cost only a round trip. So many lists are begun at once,
# and few go on to their large pages.
_MOST_BEGUN_LISTS = 32
# A further connection costs a handshake, which pays only where there are more types than this.
_FEW_TYPES, _LISTS_FOR_FEW_TYPES = 128, 16
_MOST_LONG_LISTS = 3


@dataclass(frozen=True)
class Past:
    """An earlier revision. What cannot be read at it is a gap, and is never read as it is now."""

    revision: str
    obstacle: Callable[[ResourceType], str]
    """Returns why a type cannot be read at the revision, or "". It may wait until it is served."""


@dataclass(frozen=True)
class Scope:
    """What filters select in one cluster: its types and namespaces."""

    client: Client
    catalog: Catalog
    selection: Selection
    types: list[ResourceType]
    namespaces: NamespaceLabels
    """The namespaces that are known to exist, with their labels."""
    knows_every_wanted_namespace: bool
    expects_more_namespaces: bool = False
    past: Past | None = None
    long_lists: threading.Semaphore = field(
        default_factory=lambda: threading.Semaphore(_MOST_LONG_LISTS), compare=False
    )
    """A semaphore that each list of the present holds from its second page on."""

    @property
    def small_lists_at_once(self) -> int:
        most = _MOST_BEGUN_LISTS if len(self.types) > _FEW_TYPES else _LISTS_FOR_FEW_TYPES
        return min(self.client.concurrency, most)

    @property
    def lists_at_once(self) -> int:
        # The past may be compacted at any moment, so there the order of the types counts.
        most = self.small_lists_at_once
        return min(most, MOST_PARALLEL_LISTS) if self.past else most

    @property
    def wanted_namespaces(self) -> list[str]:
        return [
            name
            for name, labels in sorted(self.namespaces.items())
            if self.selection.wants_namespace(name) and not opted_out(labels)
        ]

    @property
    def lists_one_by_one(self) -> bool:
        settled = self.knows_every_wanted_namespace and not self.expects_more_namespaces
        named = settled and self.selection.names_namespaces
        return named and len(self.wanted_namespaces) <= FEW

    def with_namespaces(self, namespaces: NamespaceLabels) -> "Scope":
        selection = copy.copy(self.selection)
        selection.namespace_labels = namespaces
        return replace(self, namespaces=namespaces, selection=selection)

    def only_in(self, namespace: str) -> "Scope":
        """Return a scope whose lists ask for this one namespace."""
        selection = Selection(Filters(namespaces=(namespace,)), self.catalog, {})
        return replace(
            self,
            selection=selection,
            namespaces={namespace: {}},
            knows_every_wanted_namespace=True,
            expects_more_namespaces=False,
        )

    def opts_out(self, entry: Entry) -> bool:
        """Return whether an object is left out although the filters may select it."""
        is_labelled = opted_out(entry.labels) or opted_out(self.namespaces.get(entry.namespace, {}))
        return is_labelled or is_left_out_with_secrets(entry.key, self.selection)

    @property
    def discovery_gaps(self) -> list[Gap]:
        return [
            Gap(group=group, resource="*", reason=reason)
            for group, reason in self.catalog.unavailable.items()
            if self.selection.may_want_group(group)
        ]


def is_left_out_with_secrets(key: Key, selection: Selection) -> bool:
    """Return whether a backup with these filters lacks an object because it holds Secrets."""
    return is_config_map_record(key) and not selection.wants_type(SECRETS)


def survey(client: Client, filters: Filters, *, lenient: bool = False) -> Scope:
    """Resolve filters against a cluster.

    With `lenient`, kinds and namespaces that do not exist select nothing, and are no error.
    """
    listing = in_background(lambda: _namespaces(client, filters))
    catalog = discover(client.transport)
    namespaces, everything = listing()
    selection = Selection(filters, catalog, namespaces, lenient=lenient)
    named_plainly = bool(filters.namespaces) and not any(map(is_glob, filters.namespaces))
    if not lenient and (everything or named_plainly):
        unknowable = () if everything else filters.exclude_namespaces
        where = f"the cluster {client.transport.connection.name!r}"
        selection.check_namespaces({*namespaces, *unknowable}, where)
    collected = filter(selection.collects, catalog)
    types = in_storage_versions(client, catalog, list(collected))
    scope = Scope(client, catalog, selection, types, namespaces, everything or named_plainly)
    if filters.helm_releases:
        places = scope.wanted_namespaces if scope.lists_one_by_one else [""]
        return replace(scope, selection=selection.with_claims(live_release_claims(client, places)))
    return scope


def _namespaces(client: Client, filters: Filters) -> tuple[dict[str, dict[str, str]], bool]:
    try:
        listed = pages(client.transport, NAMESPACES, accept=METADATA_ONLY, outlast_compaction=True)
        return {e.name: dict(e.labels) for page in listed for e, _ in page.objects}, True
    except ApiError as error:
        if error.status != 403:
            raise
    names = [name for name in filters.namespaces if not is_glob(name)]
    if filters.namespace_selector and (not names or names != list(filters.namespaces)):
        raise ClusterError(
            "A namespace selector needs the right to list namespaces. Name them with -n instead."
        )
    if not filters.namespaces and (own := client.transport.connection.namespace):
        names = [own]
    labels = map_each(lambda name: _labels_of(client, name, filters), names, client.concurrency)
    return {name: each for name, each in zip(names, labels, strict=True) if each is not None}, False


def _labels_of(client: Client, name: str, filters: Filters) -> dict[str, str] | None:
    try:
        found = client.get(NAMESPACES, "", name)
    except ApiError as error:
        if error.status != 403 or filters.namespace_selector:
            raise
        return {}  # It may well exist, and its lists will tell.
    return found and (found["metadata"].get("labels") or {})


def in_storage_versions(
    client: Client, catalog: Catalog, types: list[ResourceType]
) -> list[ResourceType]:
    """Put each type with a conversion webhook in its storage version, which needs no webhook."""
    definitions = catalog.by_id(CRDS.id)
    if definitions is None:
        return types

    def adjusted(type: ResourceType) -> ResourceType:
        try:
            spec = dig(client.get(definitions, "", type.id), "spec")
        except ApiError:
            return type
        if dig(spec, "conversion", "strategy") != "Webhook":
            return type
        stored = next(version["name"] for version in spec["versions"] if version.get("storage"))
        if stored not in type.versions:
            return type
        others = (version for version in type.versions if version != stored)
        return msgspec.structs.replace(type, version=stored, versions=(stored, *others))

    several = [t for t in types if len(t.versions) > 1 and not is_builtin_group(t.group)]
    better = {type.id: type for type in map_each(adjusted, several, client.concurrency)}
    return [better.get(type.id, type) for type in types]
