"""A cluster as one side of a diff."""

from collections.abc import Callable
from functools import partial

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.objects import spool
from kbackup._archive.records import Contents, Details
from kbackup._base.threads import map_each
from kbackup._capture.capture import accepting_forbidden
from kbackup._capture.listing import Listed, fetch_by_name, list_type
from kbackup._capture.releases import read_claims
from kbackup._capture.scope import Scope, survey
from kbackup._capture.sinks import FilteredSink, Sink
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.conversion.steps import served_as, served_successor
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import decode
from kbackup._kube.releases import ReleaseClaims
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.results import Gap
from kbackup._model.selection import Selection


def read_cluster(
    client: Client, other: ObjectSet | None, filters: Filters, meter: Meter
) -> ObjectSet:
    """Read what the other side's own filters and the given ones select into memory.

    Labels are disregarded here, so that an object whose labels changed is not taken for removed.
    """
    own = other.filters if other else filters
    by_name_only = Filters(
        namespaces=filters.namespaces or own.namespaces,
        exclude_namespaces=own.exclude_namespaces + filters.exclude_namespaces,
        kinds=own.kinds,
        exclude_kinds=own.exclude_kinds,
        names=filters.names or own.names,
        cluster_resources="all" if own.helm_releases else own.cluster_resources,
    )
    scope = survey(client, by_name_only, lenient=True)
    scope = scope.with_namespaces({name: {} for name in scope.namespaces})
    asked = Selection(filters, scope.catalog, {}, lenient=True)
    types = [_as_saved(type, other) for type in scope.types if asked.wants_type(type)]
    if other and not other.exhaustive:
        types = [type for type in types if other.entries(type)]
    in_other_versions = _in_other_versions(types, other, scope.catalog)
    claims = ReleaseClaims()
    claim_gaps: list[Gap] = []
    if own.helm_releases or filters.helm_releases:
        claims, claim_gaps = read_claims(scope)

    def wanted(entry: Entry, _: bytes) -> bool:
        entry.release = entry.release or claims.release_of(entry)
        return scope.selection.wants_object(entry)

    def write(writer: ContentsWriter) -> Contents:
        def sink(version: ResourceType | None = None) -> Sink:
            def belongs(entry: Entry, body: bytes) -> bool:
                is_own = not in_other_versions or in_other_versions.get(entry.key) == version
                return is_own and wanted(entry, body)

            return FilteredSink(writer.batch(), belongs, meter)

        def read(type: ResourceType) -> Listed:
            return list_type(scope, type, "", partial(sink, type if type in further else None))

        further = list(dict.fromkeys(in_other_versions.values()))
        lists = map_each(read, [*further, *types], scope.lists_at_once)
        gaps = [*scope.discovery_gaps, *(gap for each in lists for gap in each.gaps)]
        gaps += [gap for gap in claim_gaps if gap not in gaps]
        if not any(type.id == "namespaces" for type in types):
            gaps += _add_namespaces(scope, sink)
        for type in filter(asked.insists_on, other.types if other else ()):
            is_listed = any(each.id == type.id for each in types)
            saved = other.entries(type) if other and asked.wants_type(type) else ()
            names = [e.name for e in saved if not (is_listed and scope.selection.wants_object(e))]
            if names and (served := scope.catalog.by_id(type.id)):
                gaps += fetch_by_name(scope, _as_saved(served, other), names, writer.batch()).gaps
        # If the backup accepted forbidden places, the comparison does too.
        if other and any(gap.accepted for gap in other.gaps):
            gaps = accepting_forbidden(gaps)
        catalog = Catalog([*scope.catalog, *(each.type for each in lists)])
        return writer.finish(Details(gaps=tuple(gaps)), catalog, point_in_time=False)

    return spool("live", write)


def _as_saved(type: ResourceType, other: ObjectSet | None) -> ResourceType:
    saved = other and other.catalog.by_id(type.id)
    return type.at(saved.version) if saved and saved.version in type.versions else type


def _in_other_versions(
    types: list[ResourceType], other: ObjectSet | None, served: Catalog
) -> dict[Key, ResourceType]:
    """Return the objects that must be read in another version than the rest of their type.

    Imported manifests of one kind may each have their own, and only the server can convert.
    """
    if other is None or other.exhaustive:
        return {}
    found = {}
    for type in (each for each in types if len(each.versions) > 1):
        for entry, body in other.read(other.entries(type)):
            saved = str(decode(body).get("apiVersion")), type.kind, served
            own = served_as(*saved) or served_successor(*saved)
            if own and own.id == type.id and own.version != type.version:
                found[entry.key] = type.at(own.version)
    return found


def _add_namespaces(scope: Scope, new_sink: Callable[[], Sink]) -> list[Gap]:
    """Read the Namespaces too: selectors need their labels, and `-n` selects their objects."""
    if not list_type(scope, NAMESPACES, "", new_sink).gaps:
        return []
    return fetch_by_name(scope, NAMESPACES, scope.wanted_namespaces, new_sink()).gaps[:1]
