"""CSI snapshots of claims: taking them, making claims from them, and deleting them."""

import contextlib
import re
import secrets
import time
from collections.abc import Callable
from functools import cached_property

from kbackup._base.errors import ClusterError
from kbackup._base.text import some_of
from kbackup._base.threads import despite_cancellation, poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig
from kbackup._kube.quantities import parse_quantity
from kbackup._kube.snapshots import GROUP, handle_of
from kbackup._kube.types.constants import SNAPSHOT_CLASSES, SNAPSHOT_CONTENTS, SNAPSHOTS, VOLUMES
from kbackup._model.volumes import MOVER_LABEL, SavedVolume
from kbackup._volumes.objects import VolumeError, create_own, delete_own

VELERO_CLASS = "velero.io/csi-volumesnapshot-class"
_DEFAULT_CLASS = "snapshot.storage.kubernetes.io/is-default-class"
_LABELS = {MOVER_LABEL: "snapshot"}
# The application may be frozen until the snapshot is cut. A cloud then uploads it for much longer.
_CUT_SECONDS, _READY_SECONDS = 600, 4 * 3600
# Controllers report errors that they get over by themselves. These, from a driver, are final.
_FINAL = re.compile(r"code = (?:InvalidArgument|Unimplemented)")
_FINAL_SECONDS = 15
_DELETED_SECONDS = 60
_SIGNS = {"cut": ("creationTime", "readyToUse"), "ready": ("readyToUse",)}


class Snapshots:
    """Takes the snapshots of one backup, from any thread."""

    def __init__(self, client: Client, patience: float = 300) -> None:
        """Set up the snapshots. `patience` is how long one may report an error, or be ignored."""
        self._client, self._patience = client, patience
        self._made: set[Key] = set()
        self._contents: set[str] = set()

    def cut(self, claim: Manifest, tell: Callable[[str], None]) -> Key:
        """Ask for a snapshot, and wait until later writes cannot be in it."""
        metadata = claim["metadata"]
        key = Key(GROUP, SNAPSHOTS.kind, metadata["namespace"], f"kbackup-{secrets.token_hex(6)}")
        spec = {
            "source": {"persistentVolumeClaimName": metadata["name"]},
            "volumeSnapshotClassName": self._class_for(claim),
        }
        self._made.add(key)
        create_own(self._client, SNAPSHOTS, {"metadata": _metadata(key), "spec": spec})
        tell("its snapshot is being cut")
        _await(self._client, key, "cut", max(_CUT_SECONDS, self._patience), self._patience, tell)
        return key

    def keep(self, claim: Key, key: Key, tell: Callable[[str], None]) -> SavedVolume:
        """Wait until a snapshot is ready, and make it outlive its namespace."""
        tell("its snapshot is not ready yet")
        seconds = max(_READY_SECONDS, self._patience)
        snapshot = _await(self._client, key, "ready", seconds, self._patience, tell)
        name = snapshot["status"]["boundVolumeSnapshotContentName"]
        self._contents.add(name)
        try:
            kept = {"metadata": {"labels": _LABELS}, "spec": {"deletionPolicy": "Retain"}}
            self._client.patch(SNAPSHOT_CONTENTS, "", name, kept)
            content = self._client.get(SNAPSHOT_CONTENTS, "", name)
        except ApiError as error:
            self._contents.discard(name)
            raise VolumeError(f"its snapshot would go with the namespace: {error}") from error
        if not (content and handle_of(content)):
            raise VolumeError(f"the VolumeSnapshotContent {name} has no handle")
        self.remove(key)
        return SavedVolume(
            namespace=claim.namespace,
            claim=claim.name,
            method="snapshots",
            size=int(parse_quantity(snapshot["status"].get("restoreSize")) or 0),
            bytes_added=0,
            snapshot=handle_of(content),
            driver=content["spec"]["driver"],
            snapshot_class=content["spec"].get("volumeSnapshotClassName"),
            content=name,
        )

    def remove(self, key: Key) -> None:
        delete_own(self._client, SNAPSHOTS, key.namespace, key.name)
        self._made.discard(key)

    def close(self, keeping: set[str | None]) -> None:
        """Delete the leftover VolumeSnapshots, and every snapshot content not in `keeping`."""
        with despite_cancellation(), contextlib.suppress(ClusterError):
            for key in list(self._made):
                snapshot = self._client.get(SNAPSHOTS, key.namespace, key.name)
                self.remove(key)
                if name := dig(snapshot, "status", "boundVolumeSnapshotContentName"):
                    self._contents.add(name)
            for name in self._contents - keeping:
                delete_snapshot(self._client, name, seconds=0)

    @cached_property
    def _classes(self) -> list[Manifest]:
        return self._client.all(SNAPSHOT_CLASSES)

    def _class_for(self, claim: Manifest) -> str:
        volume = self._client.get(VOLUMES, "", claim["spec"]["volumeName"])
        driver = dig(volume, "spec", "csi", "driver")
        if not driver:
            raise VolumeError("its volume has no CSI driver, so use --volume-data files")
        own = {each["metadata"]["name"]: each for each in self._classes if each["driver"] == driver}
        if named := dig(claim, "metadata", "annotations", VELERO_CLASS):
            if named not in own:
                raise VolumeError(f"its {VELERO_CLASS}, {named}, is no class of {driver}")
            return str(named)
        for field, mark in (("labels", VELERO_CLASS), ("annotations", _DEFAULT_CLASS)):
            marked = [name for name, c in own.items() if dig(c, "metadata", field, mark) == "true"]
            if len(marked) == 1:
                return str(marked[0])
        if len(own) == 1:
            return str(next(iter(own)))
        if own:
            raise VolumeError(
                f"one of the classes {some_of(own)} needs the label {VELERO_CLASS}=true"
            )
        raise VolumeError(f"there is no VolumeSnapshotClass for {driver}")


def _metadata(key: Key) -> Manifest:
    return {"name": key.name, "namespace": key.namespace, "labels": _LABELS}


def _await(
    client: Client,
    key: Key,
    state: str,
    seconds: float,
    patience: float,
    tell: Callable[[str], None],
) -> Manifest:
    """Wait until a VolumeSnapshot's status shows that it is cut, or ready."""
    latest: Manifest = {}

    def has_sign() -> bool:
        nonlocal latest
        found = client.get(SNAPSHOTS, key.namespace, key.name)
        if found is None or found["metadata"].get("deletionTimestamp"):
            raise VolumeError("its VolumeSnapshot was deleted")
        latest = found
        return any(dig(found, "status", sign) for sign in _SIGNS[state])

    def trouble() -> str:
        if not latest.get("status"):
            return "no snapshot controller has taken it up"
        return dig(latest, "status", "error", "message") or ""

    deadline, untroubled = time.monotonic() + seconds, time.monotonic()
    while not poll(has_sign, 1):
        why = trouble()
        tell(f"its snapshot is not {state} yet{f': {why}' if why else ''}")
        allowed = min(_FINAL_SECONDS, patience) if _FINAL.search(why) else patience
        if not why:
            untroubled = time.monotonic()
        elif time.monotonic() - untroubled > allowed or time.monotonic() > deadline:
            raise VolumeError(f"its snapshot failed: {why}")
        if time.monotonic() > deadline:
            raise VolumeError(f"its snapshot was not {state} in {seconds:g} s")
    return latest


def _source(claim: Key, volume: SavedVolume) -> Key:
    return Key(GROUP, SNAPSHOTS.kind, claim.namespace, volume.source_name(claim))


def provide(
    client: Client,
    claim: Key,
    volume: SavedVolume,
    mode: str | None,
    seconds: float,
    tell: Callable[[str], None] = lambda _: None,
) -> None:
    """Make a saved snapshot usable beside a claim, and wait until its driver has found it."""
    key = _source(claim, volume)
    if client.get(SNAPSHOTS, key.namespace, key.name) is None:
        # A content that an earlier restore left is bound to that one's VolumeSnapshot for good.
        withdraw(client, claim, volume)
        if not poll(lambda: client.get(SNAPSHOT_CONTENTS, "", key.name) is None, seconds):
            raise VolumeError(f"the VolumeSnapshotContent {key.name} does not go away")
        spec = {
            "deletionPolicy": "Retain",
            "driver": volume.driver,
            "source": {"snapshotHandle": volume.snapshot},
            "sourceVolumeMode": mode or "Filesystem",
            "volumeSnapshotRef": {"name": key.name, "namespace": key.namespace},
        }
        if volume.snapshot_class and client.get(SNAPSHOT_CLASSES, "", volume.snapshot_class):
            spec["volumeSnapshotClassName"] = volume.snapshot_class  # It may name the credentials.
        create_own(
            client,
            SNAPSHOT_CONTENTS,
            {"metadata": {"name": key.name, "labels": _LABELS}, "spec": spec},
        )
        source = {"volumeSnapshotContentName": key.name}
        create_own(client, SNAPSHOTS, {"metadata": _metadata(key), "spec": {"source": source}})
    _await(client, key, "ready", seconds, seconds, tell)


def withdraw(client: Client, claim: Key, volume: SavedVolume) -> None:
    """Remove what `provide` made. The snapshot itself stays."""
    key = _source(claim, volume)
    delete_own(client, SNAPSHOTS, key.namespace, key.name)
    delete_own(client, SNAPSHOT_CONTENTS, "", key.name)


def delete_snapshot(client: Client, content: str, seconds: float = _DELETED_SECONDS) -> str:
    """Have the driver delete a snapshot. Returns why that is not known to have worked, or ""."""
    found = client.get(SNAPSHOT_CONTENTS, "", content)
    if found is None:
        return f"its VolumeSnapshotContent {content} is gone"
    client.patch(SNAPSHOT_CONTENTS, "", content, {"spec": {"deletionPolicy": "Delete"}})
    delete_own(client, SNAPSHOT_CONTENTS, "", content, uid=found["metadata"]["uid"])
    is_gone = poll(lambda: client.get(SNAPSHOT_CONTENTS, "", content) is None, seconds)
    return "" if is_gone else f"its driver has not yet deleted {content}"
