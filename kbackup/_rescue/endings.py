"""Finding the objects of one type that were deleted between two revisions.

A watch from the first revision tells exactly. Where the caller may not watch, or the watch cache
does not reach back so far, lists at a few revisions tell of all but the briefest lives.
"""

import itertools
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from kbackup._base.errors import ClusterError
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, name_selector, pages
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import Transport
from kbackup._kube.controllers import REVISION, SHORT_LIVED_KINDS
from kbackup._kube.identity import Entry, ResourceType, is_builtin_group, split_api_version
from kbackup._kube.manifests import index_items
from kbackup._kube.metadata import Metadata, metadata_of
from kbackup._kube.releases import status_of
from kbackup._rescue.search import backwards, first_where, spread

# The shortest watch that the server accepts. Nothing else marks the end of a replay.
_WATCH_SECONDS = 1
_EVEN_LOOKS = 8
_CACHE_BEGINS = re.compile(r"too old resource version: \d+ \((\d+)\)")


@dataclass(frozen=True)
class PastVersion:
    """An object as it was at a revision."""

    entry: Entry
    metadata: Metadata
    revision: int

    @property
    def is_whole(self) -> bool:
        """Whether its deletion had not begun. Helm marks a release's record before all else."""
        is_uninstalled = status_of(self.entry) in ("uninstalling", "uninstalled")
        return not (self.metadata.deleted or is_uninstalled)

    @property
    def is_replaceable(self) -> bool:
        """Whether a controller makes and deletes such objects all the time."""
        kind, owners = self.entry.type.qualified_kind, self.metadata.owner_references or ()
        groups = (split_api_version(owner.api_version)[0] for owner in owners)
        if kind == REVISION and not all(map(is_builtin_group, groups)):
            return False  # A custom resource may keep its data in it.
        return self.metadata.has_controller and kind in SHORT_LIVED_KINDS


class _ReplayedEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_ReplayedEvent).decode


@dataclass(frozen=True)
class Watched:
    """The objects of one type in one namespace, or in all for ""."""

    transport: Transport
    type: ResourceType
    namespace: str
    name: str = ""
    """If given, only the objects of this name."""

    @property
    def query(self) -> dict[str, str]:
        return {"fieldSelector": name_selector(self.name)} if self.name else {}

    def at(self, revision: int) -> dict[str, PastVersion]:
        """Return the objects at a revision, by UID. A refusal is raised."""
        listed = pages(
            self.transport,
            self.type,
            self.namespace,
            revision=str(revision),
            query=self.query,
            accept=METADATA_ONLY,
        )
        pairs = (pair for page in listed for pair in page.objects)
        found = (PastVersion(entry, metadata_of(body), revision) for entry, body in pairs)
        return {each.metadata.uid: each for each in found}

    def endings(
        self, low: int, high: int, also_at: int = 0, marks: Iterable[int] = ()
    ) -> list[PastVersion]:
        """Return each object whose deletion began after `low` and by `high`, as it was before.

        Where listing replaces the watch, the lists are densest just before each of the `marks`.
        """
        replay = _Replay(self, low, high)
        replay.run()
        unwatched, looks = replay.since, {low, also_at or low}
        if unwatched > low:
            for top in filter(None, (unwatched, also_at, *(m for m in marks if m < unwatched))):
                looks.add(top)
                looks.update(itertools.takewhile(lambda at: at > low, backwards(top)))
            looks.update(itertools.islice(spread(low, unwatched), _EVEN_LOOKS))
        last_seen, ended = dict[str, PastVersion](), replay.ended
        for revision in sorted(looks):
            for uid, version in self.at(revision).items():
                if version.is_whole:
                    last_seen[uid] = version
                elif uid in ended and revision <= ended[uid].revision:
                    del ended[uid]  # Its deletion began before the replay did.
        for uid in (ended.keys() & last_seen.keys()) - replay.written:
            ended[uid] = replace(last_seen[uid], revision=ended[uid].revision)
        unexplained = {uid: each for uid, each in last_seen.items() if uid not in ended}
        left = self.at(high) if unexplained else {}
        gone = (v for uid, v in unexplained.items() if not (uid in left and left[uid].is_whole))
        return [*ended.values(), *(self._last_whole(each, high) for each in gone)]

    def _last_whole(self, known: PastVersion, gone_by: int) -> PastVersion:
        if known.is_replaceable:  # There may be thousands, and they are read with their owner.
            return known
        own, last = replace(self, namespace=known.entry.namespace, name=known.entry.name), known

        def is_gone(revision: int) -> bool:
            nonlocal last
            found = own.at(revision).get(known.metadata.uid)
            if found and found.is_whole:
                last = found
            return last is not found

        first_where(is_gone, known.revision + 1, gone_by)
        return last


class _Replay:
    """What a watch tells of the changes between two revisions."""

    def __init__(self, place: Watched, low: int, high: int) -> None:
        self._place, self._high, self._position = place, high, low
        self.since = low
        """The revision up to which the replay knows of no changes."""
        self.ended: dict[str, PastVersion] = {}
        self._whole: dict[str, PastVersion] = {}

    @property
    def written(self) -> set[str]:
        """The UIDs of the objects of which the replay has seen a whole version."""
        return set(self._whole)

    def run(self) -> None:
        try:
            while self._position < self._high and self._watch():
                pass
        except (ClusterError, msgspec.DecodeError, ValueError):
            self.since = self._high

    def _watch(self) -> bool:
        """Read one short watch. Returns whether there may be more."""
        place, last_at = self._place, 0.0
        path = path_of(place.type, place.namespace)
        query = {"watch": "true", "resourceVersion": self._position, **place.query}
        for line in place.transport.lines(path, query, _WATCH_SECONDS, lambda _: None):
            event = _decode_event(line)
            if event.type == "ERROR":
                return self._begin_later(ApiError(410, bytes(event.object)))
            entry, body = index_items(place.type, [event.object])[0]
            metadata = metadata_of(body)
            self._position, last_at = int(metadata.resource_version), time.monotonic()
            if self._position > self._high:
                return False
            self._note(PastVersion(entry, metadata, self._position), event.type == "DELETED")
        return time.monotonic() - last_at < _WATCH_SECONDS / 2

    def _begin_later(self, error: ApiError) -> bool:
        found = _CACHE_BEGINS.search(error.message)
        if not (found and int(found[1]) > self._position):
            raise error
        self._position = int(found[1])
        self.since = min(self._position, self._high)
        return True

    def _note(self, version: PastVersion, is_deleted: bool) -> None:
        uid = version.metadata.uid
        if version.is_whole and not is_deleted:
            self._whole[uid] = version
        elif uid not in self.ended:
            self.ended[uid] = replace(self._whole.get(uid, version), revision=version.revision - 1)
