"""Removing a drill's namespaces, with the volumes and snapshot contents that were made for them."""

import logging
from collections.abc import Collection, Mapping
from datetime import datetime

from kbackup._base.errors import ClusterError
from kbackup._base.text import some_of
from kbackup._base.threads import map_each, poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._drill.live.namespaces import DRILL_LABEL, NAME, drill_of, is_abandoned
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._kube.types.constants import CLAIMS, NAMESPACES, PODS, SNAPSHOT_CONTENTS, VOLUMES
from kbackup._model.volumes import SOURCE_NAME
from kbackup._volumes.objects import delete_own

log = logging.getLogger("kbackup")

_KINDS = (
    "deployments.apps",
    "statefulsets.apps",
    "daemonsets.apps",
    "replicasets.apps",
    "replicationcontrollers",
    "cronjobs.batch",
    "jobs.batch",
)
POD_MAKERS = tuple(filter(None, map(builtin_catalog().by_id, _KINDS)))
_SECONDS = 300
# What an earlier drill could not remove must not hold this one up.
_SECONDS_FOR_EARLIER = 30


def remove_abandoned(client: Client, server_time: datetime) -> list[str]:
    """Remove what killed drills have left, and return warnings of what stays."""
    found = [n for n in client.all(NAMESPACES, labelSelector=DRILL_LABEL) if drill_of(n)]
    running = {drill_of(each) for each in found if not is_abandoned(each, server_time)}
    names = {key_of(each).name for each in found if drill_of(each) not in running}
    # A drill that was killed as it ended may have left only its volumes.
    holders = {name for _, name, _ in _cluster_objects(client)}
    names |= {n for n in holders if _id_in(n) not in running and not _namespace(client, n)}
    if not names:
        return []
    log.info("Removing %s, which an earlier drill has left.", some_of(sorted(names)))
    left = remove(client, sorted(names), _SECONDS_FOR_EARLIER)
    return [f"An earlier drill has left what is not removed yet: {some_of(left)}."] if left else []


def remove(client: Client, names: Collection[str], seconds: float = _SECONDS) -> list[str]:
    """Remove drills' namespaces, and return what is left of them, each with the reason."""
    created: dict[str, str] = {}

    def remove_one(name: str) -> str:
        try:
            if namespace := _namespace(client, name):
                created[name] = namespace["metadata"]["creationTimestamp"]
            why = _remove_namespace(client, namespace, seconds) if namespace else ""
        except ClusterError as error:
            why = str(error).rstrip(".")
        return why and f"the namespace {name} ({why})"

    left = dict(zip(names, map_each(remove_one, names, client.concurrency), strict=True))
    # A volume stays for as long as its namespace does, which is reported already.
    gone = {name: created.get(name) for name in names if not left[name]}
    try:
        return [*filter(None, left.values()), *_remove_cluster_objects(client, gone, seconds)]
    except ClusterError as error:
        return [*filter(None, left.values()), f"its volumes ({str(error).rstrip('.')})"]


def _remove_namespace(client: Client, namespace: Manifest, seconds: float) -> str:
    """Return why a namespace is still there, or ""."""
    name = key_of(namespace).name
    if not drill_of(namespace):
        return f"it has lost the label {DRILL_LABEL}"
    # First, so that Kubernetes finishes the work if this process does not live to.
    created = namespace["metadata"]["creationTimestamp"]
    for type, holder, volume in _cluster_objects(client):
        if type is VOLUMES and holder == name and _was_made_for_it(volume, created):
            _let_go(client, type, volume)
    # Deleting the namespace would remove the NetworkPolicy while its Pods still run.
    if not poll(lambda: _delete_pods(client, name), seconds):
        return "its Pods do not end"
    delete_own(client, NAMESPACES, "", name, namespace["metadata"]["uid"])
    # Kubernetes waits longer and longer for the claims that it has only just deleted.
    for claim in client.all(CLAIMS, name):
        _delete(client, CLAIMS, claim, {})
    is_gone = poll(lambda: _namespace(client, name) is None, seconds)
    return "" if is_gone else "it is still being deleted"


def _delete_pods(client: Client, namespace: str) -> bool:
    """Delete the workloads and their Pods, and return whether there were none left."""
    is_empty = True
    for type in (*POD_MAKERS, PODS):
        for each in client.all(type, namespace):
            is_empty = False
            if dig(each, "metadata", "deletionGracePeriodSeconds") not in (0, 1):
                # The garbage collector would give each Pod its whole grace period.
                policy = "Background" if type is PODS else "Orphan"
                options = {"propagationPolicy": policy, "gracePeriodSeconds": 1}
                _delete(client, type, each, options)
    return is_empty


def _delete(client: Client, type: ResourceType, manifest: Manifest, options: Manifest) -> None:
    try:
        client.delete(type, *key_of(manifest)[2:], options)
    except ApiError as error:
        if error.status != 404:
            raise


def _remove_cluster_objects(
    client: Client, namespaces: Mapping[str, str | None], seconds: float
) -> list[str]:
    """Remove what belongs to namespaces that are gone. Each has its creation time, if known."""
    others: list[str] = []

    def remaining() -> list[str]:
        own: list[str] = []
        others.clear()
        for type, holder, manifest in _cluster_objects(client):
            if holder in namespaces:
                is_own = type is not VOLUMES or _was_made_for_it(manifest, namespaces[holder])
                (own if is_own else others).append(f"the {key_of(manifest)} of {holder}")
                if is_own:
                    _let_go(client, type, manifest)
        return own

    left = [] if poll(lambda: not remaining(), seconds) else remaining()
    return [*left, *(f"{each} (it may be older than the drill)" for each in others)]


def _was_made_for_it(volume: Manifest, namespace_created: str | None) -> bool:
    """Return whether a provisioner made a volume for the drill's claim, so that it may go."""
    metadata, uid = volume["metadata"], dig(volume, "spec", "claimRef", "uid")
    is_newer = bool(namespace_created and metadata["creationTimestamp"] >= namespace_created)
    is_provisioned = bool(dig(metadata, "annotations", "pv.kubernetes.io/provisioned-by"))
    return bool(uid and uid in metadata["name"]) or (is_newer and is_provisioned)


def _let_go(client: Client, type: ResourceType, manifest: Manifest) -> None:
    name, uid = manifest["metadata"]["name"], manifest["metadata"]["uid"]
    if type is SNAPSHOT_CONTENTS:
        delete_own(client, type, "", name, uid)
    elif manifest["spec"].get("persistentVolumeReclaimPolicy") != "Delete":
        spec = {"persistentVolumeReclaimPolicy": "Delete"}  # Only its provisioner removes the disk.
        client.patch(type, "", name, {"metadata": {"uid": uid}, "spec": spec})


def _cluster_objects(client: Client) -> list[tuple[ResourceType, str, Manifest]]:
    """Return the volumes and temporary snapshot contents of any drill, each with its namespace."""
    found = [
        (VOLUMES, dig(volume, "spec", "claimRef", "namespace") or "", volume)
        for volume in _listed(client, VOLUMES)
    ]
    found += [
        (SNAPSHOT_CONTENTS, dig(content, "spec", "volumeSnapshotRef", "namespace") or "", content)
        for content in _listed(client, SNAPSHOT_CONTENTS)
        # With Retain, the backup's snapshot stays.
        if SOURCE_NAME.fullmatch(key_of(content).name)
        and content["spec"]["deletionPolicy"] == "Retain"
    ]
    return [each for each in found if _id_in(each[1])]


def _listed(client: Client, type: ResourceType) -> list[Manifest]:
    """List a type that the cluster may lack. A drill with claims checks its rights beforehand."""
    try:
        return client.all(type)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return []


def _namespace(client: Client, name: str) -> Manifest | None:
    return client.get(NAMESPACES, "", name)


def _id_in(namespace: str) -> str:
    return found[1] if (found := NAME.fullmatch(namespace)) else ""
