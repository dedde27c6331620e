"""The types that the cluster served at an earlier revision, and serves no longer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from kbackup._base.text import some_of
from kbackup._base.threads import in_background, map_each, poll
from kbackup._capture.listing import reason_of
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision, name_selector, pages
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType, is_builtin_group
from kbackup._kube.manifests import Manifest, decode
from kbackup._kube.types.constants import API_SERVICES, CRDS
from kbackup._kube.types.definitions import defined_by
from kbackup._model.results import FORBIDDEN, Gap
from kbackup._rescue.history import Revisions

# Where there are several API servers, each waits 5 s before it serves a new type.
_SERVED_WITHIN_SECONDS = 30
_DELETED = (
    "its CRD was deleted. Run the rescue again at once with --recreate-crds, which creates the CRD "
    "as it was and then reads them"
)


@dataclass
class Definitions:
    """What the CRDs and APIServices of one revision say about today's discovery."""

    history: Revisions
    catalog: Catalog
    """Today's types, and those whose CRD was deleted."""
    custom: set[str] = field(default_factory=set)
    """Ids of the types that had a CRD."""
    deleted: dict[str, Manifest] = field(default_factory=dict)
    present: set[str] = field(default_factory=set)
    """Ids of the types that have a CRD now."""
    changed: set[str] = field(default_factory=set)
    gaps: list[Gap] = field(default_factory=list)
    recreated: list[str] = field(default_factory=list)
    _recreating: dict[str, Callable[[], str]] = field(default_factory=dict)

    def adopt(self, crd: Manifest) -> ResourceType | None:
        """Add the type of a CRD from another revision."""
        if type := defined_by(crd):
            self.catalog = self.catalog.joined([type])
            if type.id not in self.present:
                self.deleted.setdefault(type.id, crd)
        return type

    def recreate(self, types: list[ResourceType]) -> None:
        """Begin to create the deleted CRDs of these types, while the other types are read."""
        for type in types:
            if type.id in self.deleted and type.id not in self._recreating:
                self._recreating[type.id] = in_background(partial(self._recreate, type))

    def obstacle(self, type: ResourceType) -> str:
        """Return why a type whose CRD was deleted cannot be read, or "" once it is served."""
        return self._recreating[type.id]() if type.id in self._recreating else _DELETED

    def warnings(self, saved: list[ResourceType]) -> list[str]:
        warnings = []
        if self.recreated:
            warnings.append(
                f"These CRDs were created again: {some_of(sorted(self.recreated), 20)}."
            )
        if changed := sorted(self.changed & {type.id for type in saved}):
            warnings.append(
                f"The CRD of {some_of(changed)} has changed since. The server reads the objects "
                "through today's schema, which may drop fields or add defaults."
            )
        return warnings

    def _recreate(self, type: ResourceType) -> str:
        saved, client = self.deleted[type.id], self.history.scope.client
        # Drop the owners: a deleted owner would get the CRD collected again.
        metadata = {k: v for k, v in saved["metadata"].items() if k in _KEPT_METADATA}
        manifest = {**saved, "metadata": metadata, "status": None}
        try:
            client.create(CRDS, manifest)
            self.recreated.append(type.id)
        except ApiError as error:
            if not error.is_conflict:
                return f"its CRD was deleted, and cannot be created again: {error}"

        def is_served() -> bool:
            try:
                current_revision(client.transport, type)
            except ApiError as error:
                return error.status != 404
            return True

        served = poll(is_served, _SERVED_WITHIN_SECONDS)
        return "" if served else "its CRD was created again, but is not served yet"


_KEPT_METADATA = ("name", "labels", "annotations")


def read_definitions(history: Revisions, revision: int) -> Definitions:
    found = Definitions(history, history.scope.catalog)
    if not history.shares_counter(CRDS):
        refusal = history.counter.refused.get(CRDS.id)
        found.gaps.append(
            _unknown_types(reason_of(refusal) if refusal else "it is in another etcd")
        )
        return found
    services = in_background(lambda: _served_groups(history, revision))
    try:
        _compare_crds(found, revision)
    except ApiError as error:
        found.gaps.append(_unknown_types(reason_of(error)))
    known = {type.group for type in found.catalog} | found.catalog.unavailable.keys()
    gone = dict.fromkeys(services() - known, "its APIService was deleted")
    found.catalog = Catalog(found.catalog, found.catalog.unavailable | gone)
    return found


def _compare_crds(found: Definitions, revision: int) -> None:
    history, catalog = found.history, found.catalog
    listing = in_background(lambda: history.metadata(CRDS, None))
    earlier = history.metadata(CRDS, revision)
    present = {each.name: each for each in listing()}
    found.custom, found.present = {each.name for each in earlier}, set(present)
    unlisted = []
    for crd in earlier:
        live, type = present.get(crd.name), catalog.by_id(crd.name)
        if live and (live.uid, live.generation) != (crd.uid, crd.generation):
            found.changed.add(crd.name)
        # While a CRD is being deleted, discovery lists its type without `create`.
        if not crd.deleted and (live is None or type is None or "create" not in type.verbs):
            unlisted.append(crd.name)
    types = []
    for manifest in map_each(
        lambda name: _crd_at(history, name, revision), unlisted, history.scope.client.concurrency
    ):
        if type := defined_by(manifest):
            types.append(type)
            if type.id not in present:
                found.deleted[type.id] = manifest
    found.catalog = Catalog([*catalog, *types], catalog.unavailable)


def _crd_at(history: Revisions, name: str, revision: int) -> Manifest:
    query = {"fieldSelector": name_selector(name)}
    listed = pages(history.scope.client.transport, CRDS, revision=str(revision), query=query)
    return next(decode(body) for page in listed for _, body in page.objects)


def _served_groups(history: Revisions, revision: int) -> set[str]:
    try:
        services = history.metadata(API_SERVICES, revision)
    except ApiError:
        # Few callers may list CRDs but not APIServices, and few APIServices are deleted.
        return set()
    groups = {each.name.partition(".")[2] for each in services if not each.deleted}
    return {group for group in groups if not is_builtin_group(group)}


def _unknown_types(reason: str) -> Gap:
    if reason != FORBIDDEN:
        reason = f"types whose CRD was deleted since cannot be told: {reason}"
    return Gap(group=CRDS.group, resource=CRDS.resource, reason=reason)
