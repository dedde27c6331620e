"""Listing one type to the end, whatever the server answers on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kbackup._base.threads import holding
from kbackup._capture.scope import Scope
from kbackup._capture.sinks import Sink
from kbackup._cluster.errors import ApiError, UnreadableAnswerError
from kbackup._cluster.lists import Page, name_selector, pages
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import decode, dig, index_items
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.results import FORBIDDEN, Gap

COMPACTED = "etcd was compacted before all of it was read"


@dataclass
class Listed:
    """The outcome of listing one type."""

    type: ResourceType
    pinned: bool = True
    gaps: list[Gap] = field(default_factory=list)
    not_found: bool = False
    revisions: dict[str, str] = field(default_factory=dict)
    """The revision of each list, by namespace; "" is the list across all."""

    def gap(self, namespace: str, error: ApiError) -> None:
        self.not_found |= error.status == 404
        self.lacks(namespace, reason_of(error))

    def lacks(self, namespace: str, reason: str) -> None:
        self.gaps.append(
            Gap(
                group=self.type.group,
                resource=self.type.resource,
                namespace=namespace or None,
                reason=reason,
            )
        )


def reason_of(error: ApiError) -> str:
    if error.is_compacted:
        return COMPACTED
    return FORBIDDEN if error.status == 403 else str(error)


def list_type(
    scope: Scope,
    type: ResourceType,
    revision: str,
    new_sink: Callable[[], Sink],
    query: dict[str, Any] | None = None,
) -> Listed:
    """List a type at a revision, or at the present for "". What is refused becomes a gap."""
    if scope.past:
        listing: _Listing = _PastListing(
            scope, Listed(type), scope.past.revision, new_sink, query or {}
        )
    else:
        listing = _Listing(scope, Listed(type), revision, new_sink, query or {})
    if scope.past and (obstacle := scope.past.obstacle(type)):
        listing.listed.lacks("", obstacle)
    elif type.namespaced and scope.lists_one_by_one:
        listing.each_namespace()
    else:
        listing.across_namespaces()
    return listing.listed


def fetch_by_name(
    scope: Scope, type: ResourceType, names: list[str], sink: Sink, pinned: str = ""
) -> Listed:
    """Get cluster-scoped objects one by one: for a few, or where listing is forbidden."""
    listed = Listed(type)
    for name in names:
        try:
            raw = scope.client.get_raw(type, "", name)
        except ApiError as error:
            listed.gap("", error)
            continue
        if raw is not None:
            # What has not changed since the pinned revision is just as it was then.
            revision = dig(decode(raw), "metadata", "resourceVersion")
            listed.pinned &= bool(pinned) and revision.isdecimal() and int(revision) <= int(pinned)
            sink.add(index_items(type, [raw]))
    sink.keep()
    return listed


def fetch_past_by_name(
    scope: Scope, type: ResourceType, names: list[str], new_sink: Callable[[], Sink]
) -> Listed:
    """Read a few cluster-scoped objects as they were. Only a list can ask for a revision."""
    assert scope.past
    listed = Listed(type)
    if type.id == NAMESPACES.id and scope.past.obstacle(type) == FORBIDDEN:
        for name in names:
            _fetch_if_unchanged(scope, listed, name, new_sink(), int(scope.past.revision))
        return listed
    for name in names:
        one = list_type(scope, type, "", new_sink, {"fieldSelector": name_selector(name)})
        listed.type, listed.gaps = one.type, [*listed.gaps, *one.gaps]
    return listed


def _fetch_if_unchanged(scope: Scope, listed: Listed, name: str, sink: Sink, revision: int) -> None:
    """Get an object by name, and keep it if it has not changed since the revision.

    A tenant may get its own Namespace, but only as it is now.
    """
    try:
        raw = scope.client.get_raw(listed.type, "", name)
    except ApiError:
        raw = None
    if raw is None or int(dig(decode(raw), "metadata", "resourceVersion")) > revision:
        listed.lacks("", FORBIDDEN)
    else:
        sink.add(index_items(listed.type, [raw]))
        sink.keep()


@dataclass
class _Listing:
    """Lists one type, falling back to single namespaces, the present and other versions."""

    scope: Scope
    listed: Listed
    revision: str
    new_sink: Callable[[], Sink]
    query: dict[str, Any]

    def across_namespaces(self) -> None:
        error = self._list("")
        if error is None:
            return
        if error.status == 403 and self.listed.type.namespaced:
            self.each_namespace()
            forbidden = [gap for gap in self.listed.gaps if gap.reason == FORBIDDEN]
            if self.scope.knows_every_wanted_namespace and (self.listed.revisions or not forbidden):
                return
            self.listed.gaps = [gap for gap in self.listed.gaps if gap not in forbidden]
        self.listed.gap("", error)

    def each_namespace(self) -> None:
        for namespace in self.scope.wanted_namespaces:
            if error := self._list(namespace):
                self.listed.gap(namespace, error)

    def _list(self, namespace: str) -> ApiError | None:
        type = self.listed.type
        # The ways to try, best first. Another version may need no conversion webhook.
        ways = [(type, self.revision)] if self.revision else []
        ways += [(type, ""), *((type.at(v), "") for v in type.versions if v != type.version)]
        first: ApiError | None = None
        for version, revision in ways:
            try:
                self._try(version, namespace, revision)
            except ApiError as error:
                if first is None or version is type:
                    first = error
                if error.status in (403, 429):
                    break
            else:
                return None
        return first

    def _try(self, type: ResourceType, namespace: str, revision: str) -> None:
        sink, transport = self.new_sink(), self.scope.client.transport
        listed = pages(
            transport,
            type,
            namespace,
            revision=revision,
            query=self.query,
            outlast_compaction=not revision,
        )

        def add(page: Page) -> tuple[str, bool]:
            sink.add(page.objects)
            return page.revision, bool(page.next)

        try:
            # Replaying changes from the earliest revision fixes an inconsistent list.
            stood_at, has_more = add(next(listed))
            if has_more:
                with holding(self.scope.long_lists):
                    while has_more:
                        _, has_more = add(next(listed))
        except ApiError:
            sink.discard()
            raise
        sink.keep()
        self.listed.type = type
        self.listed.revisions[namespace] = stood_at
        # An aggregated API may ignore the pin and answer from the present.
        self.listed.pinned &= bool(revision) and stood_at == revision


class _PastListing(_Listing):
    """Lists one type at an earlier revision, and at no other."""

    def _list(self, namespace: str) -> ApiError | None:
        type, first = self.listed.type, None
        for version in dict.fromkeys((type.version, *type.versions)):
            try:
                self._try(type.at(version), namespace, self.revision)
            except ApiError as error:
                if error.is_compacted or error.status in (403, 429):
                    return error
                first = first or error
            else:
                return None
        return first

    def _try(self, type: ResourceType, namespace: str, revision: str) -> None:
        sink, has_pages = self.new_sink(), False
        try:
            for page in pages(
                self.scope.client.transport, type, namespace, revision=revision, query=self.query
            ):
                # For a list of one name, older servers honour the revision and state the present.
                if page.revision != revision and "fieldSelector" not in self.query:
                    raise UnreadableAnswerError("its server answers only from the present")
                sink.add(page.objects)
                has_pages = True
        except ApiError as error:
            # After compaction there is no second try, so what was read is all there will be.
            if error.is_compacted and has_pages:
                self._keep(sink, type, namespace)
            else:
                sink.discard()
            raise
        self._keep(sink, type, namespace)

    def _keep(self, sink: Sink, type: ResourceType, namespace: str) -> None:
        sink.keep()
        self.listed.type, self.listed.revisions[namespace] = type, self.revision
