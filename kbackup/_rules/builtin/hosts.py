"""The hosts of Ingresses, Routes and Gateways: a copy must not take the original's traffic."""

from collections.abc import Iterator, Mapping
from itertools import chain

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._kube.external_claims import CLAIMING_KINDS, external_claims_of
from kbackup._kube.hosts import (
    OPENSHIFT_ROUTE,
    ROUTING,
    Traffic,
    has_default_backend,
    has_other_paths,
    hosts_in,
    hosts_of,
    is_within,
    map_hosts_of,
    mapped_host,
    mapped_text,
    traffic_of,
)
from kbackup._kube.manifests import key_of
from kbackup._model.objects import ObjectSet
from kbackup._rules.builtin.mappings import warn_of_its_release
from kbackup._rules.lookups import Lookup
from kbackup._rules.originals import is_written, live_neighbours, live_original, live_strangers
from kbackup.rules import Manifest, RestoreContext, dig, rule


@rule(*CLAIMING_KINDS, stage="rewrite")
def map_hosts(manifest: Manifest, restore: RestoreContext) -> None:
    kind, mapping = restore.source.qualified_kind, restore.options.host_map
    if not mapping:
        return
    replaced = {host for host in _all_hosts(kind, manifest) if mapped_host(host, mapping) != host}
    if not replaced:
        return
    for old in sorted(replaced):
        restore.note(f"host {old} becomes {mapped_host(old, mapping)}")
    map_hosts_of(kind, manifest, mapping)
    for holder, name in _host_annotations(kind, manifest):
        holder[name] = mapped_text(holder[name], mapping)
    warn_of_its_release(manifest, "host", restore)


@rule(*ROUTING)
def hold_back_shared_hosts(manifest: Manifest, restore: RestoreContext) -> None:
    """Fail a copy that would take the traffic of a live object's hosts.

    This runs after the transforms, which may have changed the hosts too.
    """
    if not (restore.is_copy and is_written(restore)) or _gets_a_new_host(manifest, restore):
        return
    kind = restore.source.qualified_kind
    gained = traffic_of(kind, manifest).without(traffic_of(kind, restore.existing))
    if not any(gained):
        return
    original = live_original(restore)
    alike = [k for k in ROUTING if ROUTING[k].only_listens == ROUTING[kind].only_listens]
    for holder in chain([original] if original else [], live_neighbours(manifest, alike, restore)):
        key = key_of(holder)
        shared = gained.shared_with(traffic_of(key.qualified_kind, holder))
        _refuse(shared, manifest, holder, restore)
    kept = gained.shared_with(traffic_of(kind, restore.saved(kind, restore.source.name)))
    for holder in live_strangers(manifest, alike, restore):
        # An object in a copy's namespace may share the new hosts by design.
        is_among_copies = key_of(holder).namespace in restore.options.namespace_map.values()
        taken = _taken_from_stranger(kept if is_among_copies else gained, manifest, holder, restore)
        _refuse(taken, manifest, holder, restore)
    # The openshift plugin warns of a Route.
    if original is None and kind != OPENSHIFT_ROUTE and kept.hosts:
        restore.warn(
            f"it claims {some_of(sorted(kept.hosts))} as the original does, which is not in "
            "this cluster. If that runs in another, --map-host gives this one another host"
        )


def _taken_from_stranger(
    wanted: Traffic, manifest: Manifest, holder: Manifest, restore: RestoreContext
) -> Traffic:
    """Return the traffic that the copy would take from an unrelated live object.

    That object's wildcard or catch-all is only a fallback, unless it has the original's name.
    """
    key = key_of(holder)
    held = traffic_of(key.qualified_kind, holder)
    shared = wanted.shared_with(held)
    hosts = {host for host in shared.hosts if not has_other_paths(manifest, holder, host)}
    if (key.qualified_kind, key.name) == (restore.source.qualified_kind, restore.source.name):
        return Traffic(frozenset(hosts), shared.catch_alls)
    return Traffic(frozenset(hosts & held.hosts))


def _refuse(shared: Traffic, manifest: Manifest, live: Manifest, restore: RestoreContext) -> None:
    holder = key_of(live)
    if shared.hosts:
        restore.fail(
            f"it would claim {some_of(sorted(shared.hosts))}, and take traffic from {holder}. "
            "Give it another host with --map-host"
        )
    if shared.catch_alls and has_default_backend(manifest) and dig(manifest, "spec", "rules"):
        restore.fail(
            f"its defaultBackend may answer for any host that {holder} does, and take its "
            "traffic. Remove that field with a --transform, or leave it out"
        )
    if shared.catch_alls:
        restore.fail(
            f"it would answer for any host that {holder} does, and take its traffic. --map-host "
            "needs a host to replace, so give it one with a --transform, or leave it out"
        )


def _gets_a_new_host(manifest: Manifest, restore: RestoreContext) -> bool:
    """Return whether the openshift plugin, whose rules run later, leaves the host to the router."""
    is_generated = dig(manifest, "metadata", "annotations", "openshift.io/host.generated") == "true"
    is_route = restore.source.qualified_kind == OPENSHIFT_ROUTE
    return is_route and is_generated and "openshift" not in restore.options.disable_plugins


def _host_annotations(kind: str, manifest: Manifest | None) -> Iterator[tuple[Manifest, str]]:
    for claim in external_claims_of(kind):
        if claim.is_host and isinstance(dig(manifest, *claim.path), str):
            yield dig(manifest, *claim.path[:-1]), claim.path[-1]


def _all_hosts(kind: str, manifest: Manifest | None) -> set[str]:
    annotated = (hosts_in(holder[name]) for holder, name in _host_annotations(kind, manifest))
    return hosts_of(kind, manifest).union(*annotated)


def check_hosts(mapping: Mapping[str, str], objects: ObjectSet, saved: Lookup) -> None:
    """Refuse a misspelt host, which would leave the copy with the original's."""
    unseen, hosts = list(mapping), set[str]()
    # Workloads are many and seldom name a host, so they are read last, and only if need be.
    for type in sorted(objects.types, key=lambda type: type.qualified_kind not in ROUTING):
        if unseen and type.qualified_kind in CLAIMING_KINDS:
            for entry in objects.entries(type):
                hosts |= _all_hosts(type.qualified_kind, saved.get(entry.key))
            unseen = [old for old in unseen if not any(is_within(host, old) for host in hosts)]
    for old in unseen:
        raise UsageError(
            f"No Ingress, Route or Gateway in the backup has the host {old!r}, or one below "
            f"it.{suggestion(old, hosts)}"
        )
