"""The hosts of Ingresses, Routes and Gateways: a copy must not take the original's traffic."""

from collections.abc import Mapping

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._kube.hosts import (
    HOST_PATHS,
    INGRESS,
    OPENSHIFT_ROUTE,
    host_fields,
    hosts_of,
    is_within,
    mapped_host,
)
from kbackup._kube.manifests import LAST_APPLIED
from kbackup._model.objects import ObjectSet
from kbackup._rules.lookups import Lookup
from kbackup.rules import Manifest, RestoreContext, dig, each, rule


@rule(*HOST_PATHS, stage="rewrite")
def map_hosts(manifest: Manifest, restore: RestoreContext) -> None:
    if not restore.options.host_map:
        return
    replaced = set()
    for holder, key in host_fields(restore.source.qualified_kind, manifest):
        old = holder[key]
        holder[key] = mapped_host(old, restore.options.host_map)
        if holder[key] != old:
            replaced.add(old)
            restore.note(f"host {old} becomes {holder[key]}")
    if not replaced:
        return
    annotations = dig(manifest, "metadata", "annotations") or {}
    for name, value in annotations.items():
        if name != LAST_APPLIED and any(host in str(value) for host in replaced):
            restore.warn(f"its annotation {name} still names the old host")
    if "meta.helm.sh/release-name" in annotations:
        restore.warn("its Helm release still has the old host, so set the new one when upgrading")


# The openshift plugin knows which of a Route's hosts are generated, and warns of the others.
@rule(*(kind for kind in HOST_PATHS if kind != OPENSHIFT_ROUTE))
def warn_of_shared_hosts(manifest: Manifest, restore: RestoreContext) -> None:
    """It runs after the transforms, which may have changed the hosts too."""
    live = restore.existing if restore.comparing else None
    is_written = not restore.comparing or restore.options.existing in ("update", "replace")
    if not (restore.is_copy and is_written):
        return
    kind = restore.source.qualified_kind
    original = restore.saved(kind, restore.source.name)
    if shared := (hosts_of(kind, manifest) & hosts_of(kind, original)) - hosts_of(kind, live):
        restore.warn(
            f"it claims {some_of(sorted(shared))} as the original does, and may take its "
            "traffic; --map-host gives it another host"
        )
    if kind == INGRESS and _answers_any_host(manifest) and not (live and _answers_any_host(live)):
        restore.warn("it answers for any host as the original does, and may take its traffic")


def _answers_any_host(ingress: Manifest) -> bool:
    rules = list(each(ingress, "spec", "rules"))
    return not (rules and all(each.get("host") for each in rules))


def check_hosts(mapping: Mapping[str, str], objects: ObjectSet, saved: Lookup) -> None:
    """Refuse a misspelt host, which would leave the copy with the original's."""
    if not mapping:
        return
    hosts = {
        host
        for type in objects.types
        if type.qualified_kind in HOST_PATHS
        for entry in objects.entries(type)
        for host in hosts_of(type.qualified_kind, saved.get(entry.key))
    }
    for old in mapping:
        if not any(is_within(host, old) for host in hosts):
            raise UsageError(
                f"No Ingress, Route or Gateway in the backup has the host {old!r}, or one below "
                f"it.{suggestion(old, hosts)}"
            )
