"""Saving the data of a backup's claims, between their Pods' hooks."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from kbackup._archive.records import Details, VolumeData
from kbackup._archive.series import Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import ClusterError, StoreError, UsageError
from kbackup._base.signals import holding_signals, unwinding_on_sigterm
from kbackup._base.text import counted, some_of
from kbackup._base.threads import map_each, run_each
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import PODS, Entry, Key
from kbackup._kube.manifests import Manifest, controller_of, decode, dig, key_of
from kbackup._model.progress import Meter
from kbackup._model.results import Gap, data_gap
from kbackup._model.volumes import UNFILLED, Method, SavedVolume, SavingOptions
from kbackup._volumes import repositories
from kbackup._volumes.file_saving import FileSaver, ToSave
from kbackup._volumes.files import Files
from kbackup._volumes.hooks import PodHooks
from kbackup._volumes.objects import CLAIMS, VolumeError, listed
from kbackup._volumes.snapshots import SNAPSHOTS, Snapshots
from kbackup._volumes.users import (
    WORKLOAD_KINDS,
    Workload,
    claims_of,
    is_active,
    users_of,
    workload_for,
)
from kbackup.stores import Store

log = logging.getLogger("kbackup")

_AT_ONCE = 4
_NAMES_CLAIMS = re.compile(rb"persistentVolumeClaim|volumeClaimTemplates")


@dataclass
class _Group:
    """Claims, and the Pods whose hooks run around them. No Pod or claim is in two groups."""

    claims: list[Key] = field(default_factory=list)
    hooks: list[PodHooks] = field(default_factory=list)


class VolumeSaver:
    """Notes a backup's claims and Pods as they are listed, and then saves their data."""

    def __init__(
        self,
        client: Client,
        store: Store,
        method: Method | None,
        hooks: bool,
        options: SavingOptions,
    ) -> None:
        """It refuses at once what cannot work."""
        self._client, self._method, self._runs_hooks = client, method, hooks
        self._files = Files(client, store, options) if method == "files" else None
        self._snapshots = Snapshots(client)
        self._claims: dict[Key, Manifest] = {}
        self._hooked: set[Key] = set()
        self._templates: dict[str, list[Manifest]] = defaultdict(list)
        self._options = options
        self._saver: FileSaver | None = None
        self.volumes: list[SavedVolume] = []
        self.gaps: list[Gap] = []
        self.warnings: list[str] = []
        if self._files:
            repositories.users_password()
            self._files.check_credentials()

    def check(self, catalog: Catalog) -> None:
        if self._method == "snapshots" and not catalog.by_id(SNAPSHOTS.id):
            raise UsageError("The cluster serves no VolumeSnapshots. Use --volume-data files.")

    def note(self, entry: Entry, body: bytes) -> None:
        if entry.type.id == CLAIMS.id and self._method:
            self._claims[entry.key] = decode(body)
        elif entry.type.id == PODS.id and self._runs_hooks and b"hook.backup.velero.io/" in body:
            self._hooked.add(entry.key)
        elif (
            self._files
            and entry.key.qualified_kind in WORKLOAD_KINDS
            and _NAMES_CLAIMS.search(body)
        ):
            self._templates[entry.namespace].append(decode(body))

    def run(
        self, details: Details, writer: BackupWriter, lineage: Lineage, meter: Meter
    ) -> Details:
        """Save the data, and return the details with what came of it."""
        self._meter = meter
        claims = self._with_data()
        if self._files and claims:
            self.warnings += self._files.warnings(saving=True)
            self._saver = FileSaver(self._files, writer, lineage.source, lineage.cluster_name or "")
        groups = self._groups(claims)
        with unwinding_on_sigterm():
            try:
                run_each(self._save_group, groups, _AT_ONCE)
            finally:
                self._end([hooks for group in groups for hooks in group.hooks])
        if self._saver:
            self.warnings += self._saver.warnings
            for namespace, problem in self._saver.lock().items():
                self._lacks(CLAIMS.resource, namespace, f"their data is not locked: {problem}")
        self.volumes.sort(key=lambda volume: volume.key)
        self.gaps.sort(key=lambda gap: gap.resource != PODS.resource)  # A hook is the cause.
        if self._method == "snapshots" and self.volumes:
            self.warnings.append(
                f"The data of {counted(len(self.volumes), 'claim')} stays on the storage system, "
                "as snapshots. It is NOT in the store, and is lost with that system."
            )
        if self._method and not self._claims:
            self.warnings.append("No claim is selected, so no volume data is saved.")
        added = {
            "gaps": (*details.gaps, *self.gaps),
            "warnings": (*details.warnings, *self.warnings),
        }
        return details.model_copy(update=added | {"volumes": tuple(self.volumes) or None})

    @property
    def places(self) -> tuple[VolumeData, ...]:
        """What the commit record says of the volumes."""
        return tuple(map(VolumeData.of, self.volumes))

    def close(self, is_committed: bool) -> None:
        self._snapshots.close({each.content for each in self.volumes if is_committed})

    def _end(self, hooks: list[PodHooks]) -> None:
        """Run the post hooks that an interruption has left, and delete the movers."""
        with holding_signals():
            if owed := [each for each in hooks if each.is_owed]:
                log.warning("Running the post hooks of %s first.", counted(len(owed), "Pod"))
            for problem in filter(None, map_each(PodHooks.end, hooks, 64)):
                log.warning("%s%s.", problem[0].upper(), problem[1:])
            if self._files:
                self._files.movers.close()

    def _with_data(self) -> list[Key]:
        """The claims to save. One that is unbound holds nothing."""
        chosen, passing = [], []
        for key, claim in sorted(self._claims.items()):
            is_ephemeral = dig(controller_of(claim), "kind") == "Pod"
            if is_ephemeral or claim["metadata"].get("deletionTimestamp"):
                passing.append(key)
            elif dig(claim, "status", "phase") in ("Bound", "Lost"):
                chosen.append(key)
        if passing:
            named = some_of((f"{key.namespace}/{key.name}" for key in passing), 3)
            self.warnings.append(
                f"No data is saved of claims that are ephemeral or being deleted: {named}."
            )
        return chosen

    def _groups(self, claims: list[Key]) -> list[_Group]:
        group_of = {key: _Group([key]) for key in claims}
        for hooks in self._pod_hooks({key.namespace for key in (*claims, *self._hooked)}, group_of):
            pod = key_of(hooks.pod)
            used = (
                Key.of(CLAIMS.kind, name, pod.namespace) for name in claims_of(hooks.pod["spec"])
            )
            parts = {id(g): g for g in filter(None, map(group_of.get, used))}.values()
            if parts or pod in self._hooked:
                merged = _Group(
                    [k for g in parts for k in g.claims],
                    [*(h for g in parts for h in g.hooks), hooks],
                )
                group_of |= dict.fromkeys(
                    [*merged.claims, *(key_of(h.pod) for h in merged.hooks)], merged
                )
        return list({id(group): group for group in group_of.values()}.values())

    def _pod_hooks(self, namespaces: set[str], group_of: dict[Key, _Group]) -> Iterable[PodHooks]:
        for namespace in sorted(namespaces) if self._runs_hooks else ():
            try:
                pods = listed(self._client, PODS, namespace)
            except ClusterError as error:
                self._lacks(PODS.resource, namespace, f"their hooks are not known: {error}")
                for key in [key for key in group_of if key.namespace == namespace]:
                    self._lacks_data(key, "its Pods' hooks are not known")
                    del group_of[key]
                continue
            running = (p for p in pods if is_active(p) and dig(p, "status", "phase") == "Running")
            found = (PodHooks(self._client, pod) for pod in running)
            yield from (hooks for hooks in found if hooks.pre or hooks.post)

    def _save_group(self, group: _Group) -> None:
        later: list[Callable[[], None] | None] = []
        try:
            failure = next(filter(None, map(self._begin, group.hooks)), "")
            if not failure:
                later = map_each(self._take, group.claims, _AT_ONCE)
        finally:
            for hooks in reversed(group.hooks):
                self._judge(hooks, hooks.end(), hooks.post is not None and hooks.post.must_succeed)
        for key in group.claims if failure else ():
            self._lacks_data(key, "a pre hook failed")
        run_each(lambda finish: finish(), filter(None, later), _AT_ONCE)

    def _begin(self, hooks: PodHooks) -> str:
        """Run a pre hook. Returns its problem if that must stop the group."""
        self._meter.advance(0, f"hooks of {key_of(hooks.pod)}")
        is_fatal = bool(hooks.post and hooks.post.problem) or bool(
            hooks.pre and hooks.pre.must_succeed
        )
        problem = hooks.begin()
        self._judge(hooks, problem, is_fatal)
        return problem if is_fatal else ""

    def _judge(self, hooks: PodHooks, problem: str, is_gap: bool) -> None:
        namespace = hooks.pod["metadata"]["namespace"]
        if problem and is_gap:
            self._lacks(PODS.resource, namespace, problem)
        elif problem:
            self.warnings.append(f"In {namespace}, {problem}")

    def _take(self, key: Key) -> Callable[[], None] | None:
        """Do what must happen between the hooks, and return the rest."""

        def tell(state: str) -> None:
            self._meter.advance(0, f"{key.namespace}/{key.name}: {state}")

        def keep(snapshot: Key) -> None:
            with self._as_gap(key):
                self.volumes.append(self._snapshots.keep(key, snapshot, tell))

        with self._as_gap(key):
            claim = self._still_there(key)
            if self._saver is None:
                return partial(keep, self._snapshots.cut(claim, tell))
            self._save_files(self._saver, key, claim, tell)
        return None

    @contextmanager
    def _as_gap(self, key: Key) -> Iterator[None]:
        try:
            yield
        except (VolumeError, ClusterError, StoreError) as error:
            self._lacks_data(key, str(error).rstrip("."))

    def _still_there(self, key: Key) -> Manifest:
        claim = self._client.get(CLAIMS, key.namespace, key.name)
        if claim is None or claim["metadata"]["uid"] != self._claims[key]["metadata"]["uid"]:
            raise VolumeError("it was deleted during the backup")
        if dig(claim, "status", "phase") == "Lost":
            raise VolumeError("it has lost its volume")
        if dig(claim, "metadata", "annotations", UNFILLED):
            raise VolumeError("a restore has not finished filling it")
        return claim

    def _save_files(
        self, saver: FileSaver, key: Key, claim: Manifest, tell: Callable[[str], None]
    ) -> None:
        if claim["spec"].get("volumeMode") == "Block":
            raise VolumeError("it is a block device, and has no files; use --volume-data snapshots")
        users = users_of(key.name, listed(self._client, PODS, key.namespace))
        user = min(users, key=lambda pod: not pod["spec"].get("nodeName"), default=None)
        modes, node = claim["spec"]["accessModes"], dig(user, "spec", "nodeName") or ""
        if node and "ReadWriteOncePod" in modes:
            raise VolumeError("it is ReadWriteOncePod and in use; use --volume-data snapshots")
        workload = Workload.of_pod(user, key.name) if user else self._idle_workload(key)
        is_shared = not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(modes)
        what = ToSave(key, workload, node, is_shared, self._options.exclude_paths)
        volume, unread = saver.save(what, tell)
        self.volumes.append(volume.model_copy(update={"excluded_paths": what.excluded}))
        if unread:
            self._lacks_data(key, unread)

    def _idle_workload(self, claim: Key) -> Workload:
        """The workload that would mount a claim which no Pod uses now."""
        found = (workload_for(claim.name, each) for each in self._templates[claim.namespace])
        return next(filter(None, found), Workload())

    def _lacks_data(self, key: Key, why: str) -> None:
        self.gaps.append(data_gap(key, why))

    def _lacks(self, resource: str, namespace: str, reason: str) -> None:
        self.gaps.append(Gap(group="", resource=resource, namespace=namespace, reason=reason))
