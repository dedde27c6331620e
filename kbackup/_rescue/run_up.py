"""Adding what was deleted around a moment to the objects of that moment.

The moment itself stays, so that nothing is lost that was made or edited just before it. Each
deleted object is read as it was before the teardown that cascaded to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import Any

from kbackup._base.errors import ClusterError
from kbackup._base.text import counted, some_of
from kbackup._base.threads import map_each
from kbackup._capture.capture import capture
from kbackup._capture.related import ROUNDS, Needs
from kbackup._capture.revision import Pin
from kbackup._capture.scope import Scope
from kbackup._capture.sinks import CallbackSink
from kbackup._cluster.lists import name_selector, pages
from kbackup._kube.controllers import is_spent_hook
from kbackup._kube.identity import API_SERVICE, CRD, NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.manifests import decode, dig
from kbackup._kube.metadata import metadata_of
from kbackup._kube.releases import is_history, status_of
from kbackup._kube.snapshots import SNAPSHOT_CONTENT
from kbackup._model.objects import ObjectSet
from kbackup._model.ownership import Ownership, Ties
from kbackup._model.progress import Meter
from kbackup._model.results import Gap
from kbackup._model.selection import Selection
from kbackup._rescue.definitions import Definitions
from kbackup._rescue.endings import PastVersion, Watched
from kbackup._rescue.moment import PastMoment
from kbackup._rescue.sweep import Sweep

Body = tuple[Entry, bytes]

# These kinds come and go by themselves or with other namespaces, so the time of a deletion proves
# nothing.
_ONLY_IF_NEEDED = (NAMESPACE, "PersistentVolume", SNAPSHOT_CONTENT)
_NEVER_SWEPT = (
    "Node",
    "CSINode.storage.k8s.io",
    "VolumeAttachment.storage.k8s.io",
    "CertificateSigningRequest.certificates.k8s.io",
)
_MOST_NAMED = 10
_IRREPLACEABLE = ("Secret", "ConfigMap", "PersistentVolumeClaim")


class RunUp:
    """Reads the deleted objects that the moment lacks, or holds in another version."""

    def __init__(
        self,
        scope: Scope,
        moment: PastMoment,
        sweep: Sweep,
        definitions: Definitions,
        base: ObjectSet,
    ) -> None:
        self._scope, self._moment, self._sweep = scope, moment, sweep
        self._definitions, self._base = definitions, base
        self.found: dict[Key, Body] = {}
        """The objects that were read. They take precedence over the moment's own versions."""
        self.earlier: set[Key] = set()
        """The found objects that the moment lacks, and that were deleted."""
        self.gaps = sweep.gaps
        self._edited: list[Key] = []
        self._displaced: set[Key] = set()
        self._by_uid: dict[str, PastVersion] = {}
        self._teardowns: dict[str, int] = {}
        """The last revision before each namespace was deleted, or release uninstalled."""

    def read(
        self, shared: list[ResourceType], needs: Needs | None, pin: Pin, recreate_crds: bool
    ) -> None:
        """Read the objects that were deleted around the moment into `found`.

        `needs` holds what the moment's own objects need.
        """
        scope = self._scope
        assert scope.past
        unread = {gap.type_id for gap in self._base.gaps if not gap.namespace}
        types = [t for t in scope.types if t.id not in unread and not scope.past.obstacle(t)]
        endings = self._sweep.endings(types, shared)
        endings += self._of_deleted_types(endings, recreate_crds)
        self._note_teardowns(endings)
        wanted = [each for each in self._nearest(endings) if not scope.opts_out(each.entry)]
        selected = [each for each in wanted if self._is_selected(each.entry)]
        selected += self._owned(wanted, selected)
        self._by_uid = {each.metadata.uid: each for each in selected}
        selected = [each for each in selected if not self._is_routine(each)]
        self._add(self._read(filter(self._is_lacking, selected)).values())
        if needs:
            others = [each for each in wanted if each.metadata.uid not in self._by_uid]
            deletions = {each.revision for each in selected if not each.metadata.has_controller}
            if not self._moment.is_guess:
                deletions.add(self._moment.revision)
            self._add_shared(others, sorted(deletions), needs, pin)
        self._note_displaced(endings)

    def chosen(self) -> str:
        """Return the words to append to the reason for the moment, or ""."""
        if not self.earlier:
            return ""
        when = "from shortly before or after"
        if self._moment.is_guess:
            when = "that came and went since"
        elif self._moment.goes_on or self._sweep.repeats:
            when = "from before or since"
        return f", with {counted(len(self.earlier), 'deleted object')} {when}"

    def warnings(self) -> list[str]:
        warnings = self._sweep.warnings()
        own = [key for key in self.earlier if not metadata_of(self.found[key][1]).has_controller]
        if own:
            warnings.append(
                "Also saved, each as it was just before it was deleted: "
                f"{some_of(sorted(own), _MOST_NAMED)}. If one was deleted on purpose, leave it "
                "out of the restore."
            )
        if self._edited:
            warnings.append(
                "Edited after this moment, and then deleted: "
                f"{some_of(sorted(self._edited), _MOST_NAMED)}. For the last edit, rescue again "
                "at once with --before KIND/NAME."
            )
        if self._displaced:
            warnings.append(
                "A namesake with other content was deleted too, and is NOT saved, because a backup "
                f"holds one object of each name: {some_of(sorted(self._displaced), _MOST_NAMED)}. "
                "For that one, rescue again at once with --before KIND/NAME or --at TIME."
            )
        return warnings

    def _nearest(self, endings: Iterable[PastVersion]) -> list[PastVersion]:
        """Return each name's first deletion since its moment, or else the last before that."""
        nearest: dict[Key, PastVersion] = {}
        for each in sorted(endings, key=lambda each: each.revision):
            known = nearest.get(each.entry.key)
            if known is None or known.revision < self._moment_of(each.entry):
                nearest[each.entry.key] = each
        return list(nearest.values())

    def _moment_of(self, entry: Entry) -> int:
        namespace = entry.name if entry.type.qualified_kind == NAMESPACE else entry.namespace
        return self._moment.namespaces.get(namespace, self._moment.revision)

    def _note_displaced(self, endings: list[PastVersion]) -> None:
        """Note the deleted objects whose values are lost, since another of the name is saved."""
        others = {
            each.metadata.uid: each
            for each in sorted(endings, key=lambda each: -each.revision)
            if each.entry.type.qualified_kind in _IRREPLACEABLE and not is_history(each.entry)
            if (saved := self._saved(each.entry.key))
            if metadata_of(saved).uid != each.metadata.uid
        }
        for entry, body in self._read_each((each, each.revision) for each in others.values()):
            if _content(body) != _content(self._saved(entry.key)):
                self._displaced.add(entry.key)

    def _saved(self, key: Key) -> bytes:
        if key in self.found:
            return self.found[key][1]
        entry = self._base.find(key)
        return self._base.body(entry) if entry else b""

    def _of_deleted_types(
        self, endings: list[PastVersion], recreate_crds: bool
    ) -> list[PastVersion]:
        """Return the deleted objects of the types whose definitions were deleted in the run-up.

        A type that cannot be read becomes a gap.
        """
        scope, definitions, revision = self._scope, self._definitions, self._moment.revision
        kinds = (CRD, API_SERVICE)
        ended = [each for each in endings if each.entry.type.qualified_kind in kinds]
        last_served: dict[ResourceType, int] = {}
        for version in ended:
            if version.revision >= revision and self._is_known(version):
                continue
            for _, body in self._read([version], version.revision).values():
                if version.entry.type.qualified_kind == API_SERVICE:
                    self._note_api_service(decode(body))
                elif type := definitions.adopt(decode(body)):
                    last_served[type] = version.revision
        filters = scope.selection.filters
        selection = Selection(filters, definitions.catalog, scope.namespaces, lenient=True)
        self._scope = replace(scope, catalog=definitions.catalog, selection=selection)
        types = list(filter(selection.collects, last_served))
        if recreate_crds:
            definitions.recreate(types)
        readable = {}
        for type in types:
            if obstacle := type.id in definitions.deleted and definitions.obstacle(type):
                self.gaps.append(Gap(group=type.group, resource=type.resource, reason=obstacle))
            else:
                readable[type] = last_served[type]
        return self._sweep.endings_with_definitions(readable)

    def _is_known(self, definition: PastVersion) -> bool:
        """Return whether the moment already accounts for a CRD or APIService deleted after it."""
        entry = definition.entry
        return entry.type.qualified_kind == API_SERVICE or entry.name in self._definitions.custom

    def _note_api_service(self, service: dict[str, Any]) -> None:
        group, catalog = dig(service, "spec", "group"), self._scope.catalog
        is_gone = group not in {type.group for type in catalog} | catalog.unavailable.keys()
        is_wanted = self._scope.selection.may_want_group(group)
        if dig(service, "spec", "service") and is_gone and is_wanted:
            self.gaps.append(Gap(group=group, resource="*", reason="its APIService was deleted"))

    def _note_teardowns(self, endings: list[PastVersion]) -> None:
        for each in sorted(self._nearest(endings), key=lambda each: each.revision):
            if each.entry.type.qualified_kind == NAMESPACE:
                self._teardowns[each.entry.name] = each.revision
            elif status_of(each.entry) not in ("", "superseded"):
                self._teardowns[each.entry.release] = each.revision
        self._teardowns |= self._moment.namespaces

    def _is_selected(self, entry: Entry) -> bool:
        selection = self._scope.selection
        return selection.collects(entry.type) and selection.wants_object(entry)

    def _owned(self, endings: list[PastVersion], selected: list[PastVersion]) -> list[PastVersion]:
        """Return the deleted objects that come along as dependents of the selected ones."""
        selection = self._scope.selection
        ownership, by_key = Ownership(selection), {each.entry.key: each for each in endings}
        for key, each in by_key.items():
            is_outside = selection.collects(each.entry.type) and not self._is_selected(each.entry)
            if is_outside and ownership.may_add(each.entry):
                owners = (owner.uid for owner in each.metadata.owner_references or ())
                ownership.wait(key, Ties(each.metadata.uid, tuple(owners)))
        if ownership.waiting:
            held = (e for e in self._base.all_entries() if e.namespace or selection.matches(e))
            for _, body in self._base.read(held):
                ownership.take(Ties.of(body).uid)
            for each in selected:
                ownership.take(each.metadata.uid)
        return [by_key[key] for key in sorted(ownership.take_all_owned())]

    def _owners(self, version: PastVersion) -> list[PastVersion]:
        uids = (owner.uid for owner in version.metadata.owner_references or ())
        return [self._by_uid[uid] for uid in uids if uid in self._by_uid]

    def _is_routine(self, version: PastVersion, seen: frozenset[str] = frozenset()) -> bool:
        """Return whether a controller or Helm deleted the object while its owner lived on."""
        entry, uid = version.entry, version.metadata.uid
        is_after_teardown = version.revision > self._moment.namespaces.get(entry.namespace, inf)
        if is_history(entry) and (version.revision < self._moment.revision or is_after_teardown):
            records = (e for e in self._base.entries(entry.type, entry.namespace) if is_history(e))
            ended = ("superseded", "uninstalling", "uninstalled")
            return any(e.release == entry.release and status_of(e) not in ended for e in records)
        if not version.is_replaceable:
            return False
        owners = () if uid in seen else self._owners(version)  # Owners can form a cycle.
        return all(self._is_routine(owner, seen | {uid}) for owner in owners)

    def _cutoff(self, version: PastVersion, seen: frozenset[str] = frozenset()) -> int:
        """Return the last revision before the object's deletion, or the teardown that caused it."""
        entry, uid = version.entry, version.metadata.uid
        owners = () if uid in seen else self._owners(version)
        causes = [self._cutoff(owner, seen | {uid}) for owner in owners]
        causes += filter(None, map(self._teardowns.get, (entry.namespace, entry.release)))
        return min(causes if causes and version.is_replaceable else (version.revision, *causes))

    def _held(self, key: Key) -> PastVersion | None:
        """Return the moment's own version of an object, unless its deletion had begun."""
        if (entry := self._base.find(key)) is None:
            return None
        held = PastVersion(entry, metadata_of(self._base.body(entry)), self._moment.revision)
        return held if held.is_whole else None

    def _is_lacking(self, version: PastVersion) -> bool:
        if (held := self._held(version.entry.key)) is None:
            return True
        is_same = held.metadata.resource_version == version.metadata.resource_version
        if is_same or self._cutoff(version) <= held.revision:
            return False
        if not self._moment.is_guess:
            return True
        # The edit may be the mistake, and the oldest version is the one that is compacted first.
        if not held.metadata.has_controller and held.metadata.state != version.metadata.state:
            self._edited.append(version.entry.key)
        return False

    def _read(self, versions: Iterable[PastVersion], revision: int = 0) -> dict[Key, Body]:
        """Read each object as it was before its teardown, or else before its own deletion."""
        versions = list(versions)
        found = self._read_at((each, revision or self._cutoff(each)) for each in versions)
        later = (e for e in versions if e.entry.key not in found and not e.metadata.has_controller)
        return found | self._read_at((each, each.revision) for each in later)

    def _read_at(self, wanted: Iterable[tuple[PastVersion, int]]) -> dict[Key, Body]:
        return {entry.key: (entry, body) for entry, body in self._read_each(wanted)}

    def _read_each(self, wanted: Iterable[tuple[PastVersion, int]]) -> list[Body]:
        transport = self._scope.client.transport
        groups: dict[tuple[ResourceType, str, int], dict[str, str]] = defaultdict(dict)
        for version, revision in wanted:
            entry = version.entry
            groups[entry.type, entry.namespace, revision][version.metadata.uid] = entry.name

        def read(group: tuple[ResourceType, str, int]) -> list[Body]:
            (type, namespace, revision), names = group, groups[group]
            query = {"fieldSelector": name_selector(*names.values())} if len(names) == 1 else {}
            try:
                listed = pages(transport, type, namespace, revision=str(revision), query=query)
                return [
                    (entry, body)
                    for page in listed
                    for entry, body in page.objects
                    if (metadata := metadata_of(body)).uid in names
                    if PastVersion(entry, metadata, revision).is_whole
                ]
            except ClusterError as error:
                self._sweep.lacks(Watched(transport, type, namespace), error)
                return []

        results = map_each(read, groups, self._scope.client.concurrency)
        return [pair for found in results for pair in found]

    def _add(self, objects: Iterable[Body]) -> None:
        for entry, body in objects:
            manifest = decode(body)
            is_timed = dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
            if is_spent_hook(manifest) or (is_timed and dig(manifest, "status", "completionTime")):
                continue
            self.found[entry.key] = entry, body
            if not self._held(entry.key):
                self.earlier.add(entry.key)

    def _add_shared(
        self, endings: list[PastVersion], deletions: list[int], of_moment: Needs, pin: Pin
    ) -> None:
        """Add the cluster-scoped objects that went in the sweep, and those that are needed."""
        selection = self._scope.selection
        candidates = [
            each
            for each in endings
            if not each.entry.type.namespaced and selection.may_add(each.entry.type)
            if not selection.excludes(each.entry.key)
            if each.entry.type.qualified_kind not in _NEVER_SWEPT and not self._held(each.entry.key)
        ]
        bodies = self._read(candidates)
        if selection.takes_whole_namespaces:
            self._add(
                pair
                for each in candidates
                if (pair := bodies.get(each.entry.key)) and self._is_swept(each, pair[1], deletions)
            )
        needs = Needs()
        needs.names[NAMESPACE].update(self._moment.namespaces.keys() - self._scope.namespaces)
        for pair in self.found.values():
            needs.note(*pair)

        def add_deleted() -> None:
            for kinds in ROUNDS:
                pairs = [pair for pair in bodies.values() if pair[0].type.qualified_kind in kinds]
                for pair in pairs:
                    if of_moment.includes(*pair):
                        self._add([pair])
                        needs.note(*pair)
                self._add(needs.take_from(pairs))

        def add_living(entry: Entry, body: bytes) -> None:
            if not self._base.find(entry.key):
                self.found.setdefault(entry.key, (entry, body))

        add_deleted()
        if self.found:
            scope, sink = replace(self._scope, types=[]), CallbackSink(add_living)
            living = capture(scope, pin, lambda: sink, Meter(None, "backup"), False, needs=needs)
            self.gaps += living.gaps
            add_deleted()

    def _is_swept(self, version: PastVersion, body: bytes, deletions: list[int]) -> bool:
        """Return whether an unneeded cluster-scoped object was deleted with the selected ones."""
        entry, wants = version.entry, self._scope.selection.wants_namespace
        is_automatic = "kube-aggregator.kubernetes.io/automanaged" in entry.labels
        if entry.type.qualified_kind in _ONLY_IF_NEEDED or is_automatic:
            return False
        if version.metadata.owner_references:
            return False
        if entry.release:
            return wants(entry.release.partition("/")[0])
        if named := set(_namespaces_in(decode(body))):
            return any(map(wants, named))
        return self._sweep.is_among(version.revision, deletions)


def _content(body: bytes) -> tuple[Any, ...]:
    manifest = decode(body)
    return manifest.get("data"), manifest.get("binaryData"), dig(manifest, "spec", "volumeName")


def _namespaces_in(value: Any) -> Iterator[str]:
    """Return the namespaces that a manifest names, such as that of a webhook's Service."""
    if isinstance(value, dict):
        if isinstance(name := value.get("namespace"), str) and name:
            yield name
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _namespaces_in(each)


def first_deletion(sweep: Sweep, scope: Scope) -> PastVersion | None:
    """Return the selected object that was deleted first, apart from what controllers clear away."""
    endings = (
        each
        for each in sweep.endings(scope.types)
        if scope.selection.wants_object(each.entry) and not scope.opts_out(each.entry)
        if not each.metadata.has_controller and each.entry.type.id != "endpoints"
    )
    return min(endings, key=lambda each: each.revision, default=None)
