"""Which objects name others that they cannot do without."""

from collections.abc import Iterator

from kbackup._cluster.client import Client
from kbackup._cluster.listing import Read, list_where_allowed
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ROLE, ROLE_BINDING, Key
from kbackup._kube.manifests import Manifest, controller_of, decode, dig, kind_of
from kbackup._kube.pods import is_finished
from kbackup._kube.references import POD_SPEC_PATHS, references

USED = ("ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim", "Service", ROLE)
USERS = (*POD_SPEC_PATHS, "ServiceAccount", "Ingress.networking.k8s.io", ROLE_BINDING)


def is_user(live: Manifest) -> bool:
    """Return whether an object can still start Pods or serve, and no workload controls it."""
    is_over = dig(live, "status", "completionTime") or is_finished(live)
    is_part = kind_of(controller_of(live)) in POD_SPEC_PATHS
    return not (is_part or is_over or live["metadata"].get("deletionTimestamp"))


def uses_in(client: Client, catalog: Catalog, namespace: str) -> Iterator[tuple[Key, Key, str]]:
    """Yield each used object with the key and UID of a user that no controller has made."""
    for type in filter(None, map(catalog.named, USERS)):
        for part in list_where_allowed(client, type, [namespace]):
            for entry, raw in part.page.objects if isinstance(part, Read) else ():
                live = {"apiVersion": type.api_version, "kind": type.kind, **decode(raw)}
                metadata = live["metadata"]
                if is_user(live) and not (controller_of(live) or metadata.get("generateName")):
                    for reference in references(type.qualified_kind, live):
                        yield reference.target, entry.key, metadata["uid"]
