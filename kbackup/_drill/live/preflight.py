"""Refusing a live drill before its first write, if it could touch anything that is not its own."""

import re
from collections.abc import Iterator

from kbackup._base.errors import ClusterError, Error, UsageError
from kbackup._base.text import some_of
from kbackup._cluster.client import Client
from kbackup._drill.live.confining import KINDS, claims_in
from kbackup._drill.live.removal import POD_MAKERS
from kbackup._kube.identity import STORAGE_CLASS, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, key_of
from kbackup._kube.types.constants import ACCESS_REVIEWS, CLAIMS, NAMESPACES, PODS, VOLUMES
from kbackup._restore.planning import manifest_of
from kbackup._restore.ready import ReadyPlan
from kbackup._restore.types import Create
from kbackup._rules.builtin.default_classes import is_default
from kbackup._rules.volume_data import NO_PROVISIONER

# With these parameters, provisioners for NFS, SMB, EFS and local paths choose a volume's folder.
_PLACE = re.compile(r"pathpattern|subdir|subpathpattern|sharename|containername|bucket", re.I)
_UNIQUE = re.compile(r"namespace|uid|\bpv\b|pvname", re.I)


def refuse_without_rights(client: Client) -> None:
    """Refuse a caller who could make the namespaces, but not remove them again."""
    for verb in ("create", "get", "list", "patch", "delete"):
        _require(client, verb, NAMESPACES)
    for type in (PODS, CLAIMS, *POD_MAKERS):
        _require(client, "list", type)
        _require(client, "delete", type)


def refuse_unsafe_plan(ready: ReadyPlan, namespaces: set[str]) -> None:
    """Refuse a plan that does more than create confined objects, or whose claims are not safe."""
    classes: set[str] = set()
    for decision in ready.planned.plan.writes:
        key = decision.key
        is_inside = key.namespace in namespaces and key.qualified_kind in KINDS
        if not (is_inside and isinstance(decision, Create)) or decision.patches_first:
            raise Error(f"Nothing was written, because the drill would have to change {key}.")
        if key.kind not in ("ConfigMap", "Secret"):
            claims = claims_in(manifest_of(ready, key))
            classes |= {claim["spec"].get("storageClassName") or "" for claim in claims}
    if classes:
        _refuse_unsafe_classes(ready, classes)


def _refuse_unsafe_classes(ready: ReadyPlan, names: set[str]) -> None:
    client, live = ready.planned.client, ready.planned.engine.inputs.live
    _require(client, "list", VOLUMES)
    known = {key_of(each).name: each for each in live.all(STORAGE_CLASS, "")}
    if not live.may_list(STORAGE_CLASS, ""):
        raise ClusterError("A live drill with claims needs the right to list storageclasses.")
    defaults = [each for each in known.values() if is_default(STORAGE_CLASS, each)]
    volumes = client.all(VOLUMES)
    for name in sorted(names):
        for found in ([known.get(name)] if name else defaults) or [None]:
            if problem := next(_problems(found, volumes), ""):
                what = f"the storage class {name}" if name else "the default storage class"
                advice = f"Choose another with --map-storage-class {name}:CLASS"
                advice = advice if name else "Give the claims a class with --transform"
                raise UsageError(f"Nothing was written, because {what} {problem}. {advice}.")
            if dig(found, "reclaimPolicy") != "Delete":
                _require(client, "patch", VOLUMES)


def _problems(storage_class: Manifest | None, volumes: list[Manifest]) -> Iterator[str]:
    """Say why a claim of this class may not get a new volume of its own."""
    if storage_class is None:
        yield "is missing in this cluster"
        return
    if storage_class.get("provisioner") == NO_PROVISIONER:
        yield "makes no new volumes, and a drill must not take one that exists"
    for name, value in (storage_class.get("parameters") or {}).items():
        if _PLACE.fullmatch(name) and not _UNIQUE.search(value):
            yield f"could give the copy the folder of a live volume, by its parameter {name}"
    free = [
        key_of(volume).name
        for volume in volumes
        if dig(volume, "spec", "storageClassName") == key_of(storage_class).name
        and not dig(volume, "spec", "claimRef")
    ]
    if free:
        yield f"has free volumes that the copy's claims could take ({some_of(free, 3)})"


def _require(client: Client, verb: str, type: ResourceType) -> None:
    asked = {"verb": verb, "group": type.group, "resource": type.resource}
    review = decode(client.create(ACCESS_REVIEWS, {"spec": {"resourceAttributes": asked}}).body)
    if not dig(review, "status", "allowed"):
        raise ClusterError(
            f"Nothing was written, because a live drill needs the right to {verb} {type.resource} "
            "in the whole cluster."
        )
