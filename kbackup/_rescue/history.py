"""Reading objects' metadata at the revisions that the API server still has."""

import itertools
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property

import msgspec

from kbackup._base.threads import map_each
from kbackup._capture.revision import Counter, revision_of
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, name_selector, pages
from kbackup._kube.identity import ResourceType
from kbackup._rescue.search import first_where


class _Managed(msgspec.Struct, gc=False):
    time: datetime | None = None


class _Owner(msgspec.Struct, gc=False):
    uid: str = ""
    controller: bool | None = None


class Metadata(msgspec.Struct, rename="camel", gc=False):
    """What tells one version of an object from another, and when it was written."""

    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int | None = None
    labels: dict[str, str] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    managed_fields: list[_Managed] | None = None
    owner_references: list[_Owner] | None = None

    @property
    def deleted(self) -> datetime | None:
        """When its deletion began. The timestamp itself is the end of the grace period."""
        grace = timedelta(seconds=self.deletion_grace_period_seconds or 0)
        return self.deletion_timestamp and self.deletion_timestamp - grace

    @property
    def written(self) -> datetime | None:
        """When it was last written, cut to the second."""
        times = (
            self.creation_timestamp,
            self.deleted,
            *(m.time for m in self.managed_fields or ()),
        )
        return max(filter(None, times), default=None)

    @property
    def state(self) -> object:
        """Differs after an edit. Where there is a generation, a write of status is no edit."""
        return self.uid, self.generation or self.resource_version, self.labels

    @property
    def has_controller(self) -> bool:
        return any(owner.controller for owner in self.owner_references or ())


class _Object(msgspec.Struct, gc=False):
    metadata: Metadata


_decode = msgspec.json.Decoder(_Object).decode


def metadata_of(body: bytes) -> Metadata:
    return _decode(body).metadata


def _is_compacted(answer: object) -> bool:
    return isinstance(answer, ApiError) and answer.is_compacted


class History:
    """The revisions of one counter, as far as the caller may list them."""

    def __init__(self, scope: Scope, counter: Counter) -> None:
        self.scope, self.counter, self.present = scope, counter, counter.revision

    def shares_counter(self, type: ResourceType) -> bool:
        return type.id in self.counter.sharing or type.id == self.counter.reference.id

    def places(self, type: ResourceType) -> list[str]:
        """The namespaces in which to list a type, or "" for one list of all."""
        one_by_one = self.scope.lists_one_by_one or not self.scope.knows_every_wanted_namespace
        return (self.scope.wanted_namespaces if type.namespaced and one_by_one else []) or [""]

    def metadata(
        self,
        type: ResourceType,
        revision: int | None,
        name: str = "",
        *,
        places: Iterable[str] | None = None,
        most_pages: int | None = None,
    ) -> list[Metadata]:
        """List a type at a revision, or at the present for None. A refusal is raised."""
        query = {"fieldSelector": name and name_selector(name)}
        found = []
        for place in self.places(type) if places is None else places:
            listed = pages(
                self.scope.client.transport,
                type,
                place,
                revision=str(revision or ""),
                query=query,
                accept=METADATA_ONLY,
            )
            for page in itertools.islice(listed, most_pages):
                found += [metadata_of(body) for _, body in page.objects]
        return found

    @cached_property
    def oldest(self) -> int:
        """The oldest revision at which every type can be listed.

        The watch cache answers for some types a while after etcd was compacted.
        """
        suspects = [type for type in self.scope.catalog if self.shares_counter(type)]
        oldest, type = 1, self.counter.reference
        while oldest <= self.present:
            oldest = self._oldest_of(type, oldest)
            if oldest > self.present or not (suspects := self._compacted_at(oldest, suspects)):
                break
            oldest, type = oldest + 1, suspects[0]
        return oldest

    def forget_oldest(self) -> None:
        self.__dict__.pop("oldest", None)

    def _oldest_of(self, type: ResourceType, low: int) -> int:
        return first_where(lambda at: not self._compacted_at(at, [type]), low, self.present)

    def _compacted_at(self, revision: int, types: list[ResourceType]) -> list[ResourceType]:
        answers = map_each(
            lambda type: revision_of(self.scope, type, str(revision)),
            types,
            self.scope.client.concurrency,
        )
        return [type for type, answer in zip(types, answers, strict=True) if _is_compacted(answer)]
