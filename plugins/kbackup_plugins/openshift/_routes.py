"""Routes, and the hosts that the API server generates for them."""

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, rule

_ROUTE = "Route.route.openshift.io"
_GENERATED = ("metadata", "annotations", "openshift.io/host.generated")


@rule(_ROUTE, stage="select")
def skip_routes_of_ingresses(route: Manifest, restore: RestoreContext) -> None:
    """Skip a Route that was made from an Ingress, since each cluster names it at random."""
    if dig(controller_of(route), "kind") == "Ingress":
        restore.skip("it is made from its Ingress")


@rule(_ROUTE, stage="rewrite")
def keep_chosen_host(route: Manifest, restore: RestoreContext) -> None:
    """Unmark a host that was mapped or edited. The mark of a generated one outlives both."""
    is_mapped = restore.options.host_map and not _has_saved_host(route, restore)
    if is_mapped or not _looks_generated(route, restore):
        drop(route, *_GENERATED)


@rule(_ROUTE)
def release_generated_host(route: Manifest, restore: RestoreContext) -> None:
    """Drop a generated host, which holds the old namespace and the old cluster's domain."""
    if drop(route, *_GENERATED) == "true" and _looks_generated(route, restore):
        drop(route, "spec", "host")
        restore.note("the cluster generates a new host")
    elif restore.is_copy and _gains_host(route, restore) and _has_saved_host(route, restore):
        restore.warn(
            "it keeps its chosen host, which the original may hold; --map-host gives it another"
        )


def _looks_generated(route: Manifest, restore: RestoreContext) -> bool:
    """Return whether the host is NAME-NAMESPACE.DOMAIN, by the saved or the present names."""
    metadata, source = route["metadata"], restore.source
    names = (source.name, source.namespace), (metadata["name"], metadata.get("namespace"))
    label = (dig(route, "spec", "host") or "").partition(".")[0]
    return any(label == f"{name.replace('.', '-')}-{home}" for name, home in names)


def _gains_host(route: Manifest, restore: RestoreContext) -> bool:
    is_new = dig(route, "spec", "host") != dig(restore.existing, "spec", "host")
    return not restore.comparing or (is_new and restore.updates_existing)


def _has_saved_host(route: Manifest, restore: RestoreContext) -> bool:
    host, saved = dig(route, "spec", "host"), restore.saved(_ROUTE, restore.source.name)
    return bool(host) and (saved is None or dig(saved, "spec", "host") == host)
