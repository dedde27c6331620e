"""Saving the data of a backup's claims, between their Pods' hooks."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from kbackup._archive.owed_hooks import Debt
from kbackup._archive.records import Details, VolumeData
from kbackup._archive.series import Lineage
from kbackup._archive.writer import CLEAN_UP_SECONDS, BackupWriter
from kbackup._base.errors import ClusterError, StoreError, UsageError
from kbackup._base.signals import holding_signals, unwinding_on_sigterm
from kbackup._base.text import counted
from kbackup._base.threads import (
    check_cancelled,
    finishes_within,
    in_background,
    map_each,
    run_each,
)
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.disks import is_for_many_nodes
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.types.constants import CLAIMS, PODS, SNAPSHOTS
from kbackup._model.marks import mark_of
from kbackup._model.progress import Meter
from kbackup._model.results import Gap, data_gap
from kbackup._model.volumes import UNFILLED, Consistency, Method, SavedVolume, SavingOptions
from kbackup._volumes import repositories
from kbackup._volumes.choosing import Choice
from kbackup._volumes.file_saving import FileSaver, ToSave
from kbackup._volumes.files import Files
from kbackup._volumes.hook_groups import HookGroup, grouped, hooks_of
from kbackup._volumes.hooks import PodHooks
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.owed import FrozenPods
from kbackup._volumes.snapshots import Snapshots
from kbackup._volumes.users import Workload, is_active, users_of, writers_of
from kbackup.stores import Store

log = logging.getLogger("kbackup")

_AT_ONCE = 4
_CLOSE_SECONDS = 60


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
        """Set up the saver, and refuse at once the options that cannot work."""
        self._client, self._method, self._runs_hooks = client, method, hooks
        self._files = Files(client, store, options) if method == "files" else None
        self._snapshots = Snapshots(client, options._long_timeout)
        self._choice = Choice(method or "files", options.exclude_volumes)
        self._hooked: set[Key] = set()
        self._added_before: dict[Key, int] = {}
        """The bytes of each claim's first pass."""
        self._groups: list[HookGroup] = []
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
        if self._method:
            self._choice.note(entry, body)
        if entry.type.id == PODS.id and self._runs_hooks and b"hook.backup.velero.io/" in body:
            self._hooked.add(entry.key)

    def run(
        self,
        details: Details,
        writer: BackupWriter,
        lineage: Lineage,
        meter: Meter,
        labels: Mapping[str, str],
        owed: Sequence[Debt],
    ) -> Details:
        """Save the data, and return the details with what came of it.

        `owed` are the post hooks of earlier backups that could not be run.
        """
        self._meter, self._ledger = meter, FrozenPods(writer, lineage, labels, owed)
        namespaces = sorted(self._choice.namespaces | {key.namespace for key in self._hooked})
        self._groups = [g for own in map_each(self._plan, namespaces, _AT_ONCE) for g in own]
        if self._method:
            self.gaps += self._choice.gaps
            self.warnings += self._choice.warnings()
        if self._files and any(group.claims for group in self._groups):
            self.warnings += self._files.warnings(saving=True)
            self._saver = FileSaver(self._files, writer, lineage.source, lineage.cluster_name or "")
        with unwinding_on_sigterm():
            seconds = CLEAN_UP_SECONDS
            try:
                run_each(self._save_group, self._groups, _AT_ONCE)
                seconds = _CLOSE_SECONDS
            finally:
                self._end(seconds)
        if self._saver:
            self.warnings += self._saver.warnings
            for namespace, problem in self._saver.lock().items():
                self._lacks(CLAIMS.resource, namespace, f"their data is not locked: {problem}")
        self.volumes.sort(key=lambda volume: volume.key)
        # Hook gaps first: they cause the rest.
        self.gaps.sort(key=lambda gap: gap.resource != PODS.resource)
        if self._method == "snapshots" and self.volumes:
            self.warnings.append(
                f"The data of {counted(len(self.volumes), 'claim')} stays on the storage system, "
                "as snapshots. It is NOT in the store, and is lost with that system."
            )
        added = {
            "gaps": (*details.gaps, *self.gaps),
            "warnings": (*details.warnings, *self.warnings),
        }
        return details.model_copy(update=added | {"volumes": tuple(self.volumes) or None})

    @property
    def places(self) -> tuple[VolumeData, ...]:
        """What the commit record says of the volumes."""
        return tuple(map(VolumeData.of, self.volumes))

    @property
    def is_of_one_moment(self) -> bool:
        """Whether all the saved data is as it was at one instant."""
        used = {v.key: v.consistency for v in self.volumes if v.consistency != "idle"}
        if set(used.values()) == {"hooks"}:
            return any(used.keys() <= set(group.claims) for group in self._groups)
        return list(used.values()) in ([], ["crash"])

    def close(self, is_committed: bool) -> None:
        self._snapshots.close({each.content for each in self.volumes if is_committed})

    def _end(self, store_seconds: float) -> None:
        """Run the post hooks that an interruption has left, and delete the movers."""
        with holding_signals():
            hooks = [each for group in self._groups for each in group.hooks]
            owed = sum(each.is_owed for each in hooks)
            # They start before anything is printed, which may fail or block.
            ending = in_background(lambda: map_each(PodHooks.end, hooks, 64))
            try:
                if owed:
                    log.warning("Running the post hooks of %s first.", counted(owed, "Pod"))
            finally:
                problems = ending()
                finishes_within(self._ledger.close, store_seconds)
                if self._files:
                    self._files.movers.close()
            for problem in filter(None, problems):
                log.warning("%s%s.", problem[0].upper(), problem[1:])

    def _pods(self, namespace: str) -> list[Manifest]:
        return self._client.all(PODS, namespace)

    def _plan(self, namespace: str) -> list[HookGroup]:
        """Choose a namespace's claims, and group them with their Pods' hooks."""
        try:
            pods = self._pods(namespace)
        except ClusterError as error:
            claims = self._choice.choose(namespace, [])
            if self._runs_hooks and (claims or any(k.namespace == namespace for k in self._hooked)):
                self._lacks_pods(namespace, claims, error)
                return []
            self.warnings.append(f"In {namespace}, the volumes of the Pods are not known: {error}")
            return grouped(claims, [], ())
        hooks = hooks_of(self._client, pods) if self._runs_hooks else []
        return grouped(self._choice.choose(namespace, pods), hooks, self._hooked)

    def _save_group(self, group: HookGroup) -> None:
        if not self._prepare(group):
            return
        later: list[Callable[[], None] | None] = []
        try:
            failure = next(filter(None, map(self._begin, group.hooks)), "")
            if not failure:
                later = map_each(partial(self._take, group), group.claims, _AT_ONCE)
        finally:
            for hooks in reversed(group.hooks):
                self._judge(hooks, hooks.end(), hooks.post is not None and hooks.post.must_succeed)
        self._account_for(group)
        for key in group.claims if failure else ():
            self._lacks_data(key, "a pre hook failed")
        run_each(lambda finish: finish(), filter(None, later), _AT_ONCE)

    def _prepare(self, group: HookGroup) -> bool:
        """Do all the work that can precede freezing the Pods, and return whether to go on."""
        if not group.hooks:
            return True
        if self._saver and group.claims and any(hooks.pre for hooks in group.hooks):
            run_each(partial(self._first_pass, self._saver), group.claims, _AT_ONCE)
            group.claims = [key for key in group.claims if key in self._added_before]
            if not group.claims:
                return False
        try:
            # Hours may have passed, in which Pods are replaced.
            group.renew(hooks_of(self._client, self._pods(group.namespace)))
            self._ledger.owe(group.hooks)
        except ClusterError as error:
            self._lacks_pods(group.namespace, group.claims, error)
            return False
        except (StoreError, VolumeError) as error:
            why = str(error).rstrip(".")
            if isinstance(error, StoreError):
                why = f"the post hooks could not be noted in the store: {why}"
            self._lacks(PODS.resource, group.namespace, f"no hook was run, because {why}")
            self._account_for(group)
            for key in group.claims:
                self._lacks_data(key, "its Pods' hooks were not run")
            return False
        check_cancelled()  # From here on, `_end` knows these hooks.
        return True

    def _first_pass(self, saver: FileSaver, key: Key) -> None:
        """Upload a claim while its Pods run, so that only the changes are read between hooks."""
        with self._as_gap(key):
            what = self._to_save(self._still_there(key), self._pods(key.namespace))
            volume, _ = saver.save(what, partial(self._tell, key))
            self._added_before[key] = volume.bytes_added

    def _account_for(self, group: HookGroup) -> None:
        """Tell the store which Pods are no longer frozen, and learn whether they were all along."""
        if failed := [hooks for hooks in group.hooks if hooks.may_be_frozen]:
            with suppress(ClusterError):
                live = {p["metadata"]["uid"] for p in self._pods(group.namespace) if is_active(p)}
                for hooks in failed:
                    hooks.may_be_frozen = hooks.pod["metadata"]["uid"] in live
        with suppress(StoreError):  # Closing the ledger tries again.
            for hooks in self._ledger.taken_over(group.hooks):
                hooks.has_held = False
                why = "this backup was silent for so long that another ran the post hook"
                self._judge(hooks, f"{why} of the Pod {key_of(hooks.pod).name}", is_gap=True)
            self._ledger.conclude(group.hooks)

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

    def _take(self, group: HookGroup, key: Key) -> Callable[[], None] | None:
        """Copy the files or cut the snapshot. Return the wait that may follow the post hook."""
        tell = partial(self._tell, key)
        with self._as_gap(key):
            claim = self._still_there(key)
            if self._saver is None:
                before = self._writers(key)
                rest = partial(self._snapshots.keep, key, self._snapshots.cut(claim, tell), tell)
                return partial(self._keep, group, key, rest, before, self._writers(key))
            pods = self._pods(key.namespace)
            volume = self._save_files(self._saver, self._to_save(claim, pods))
            before = writers_of(key.name, pods)
            return partial(self._keep, group, key, lambda: volume, before, self._writers(key))
        return None

    def _keep(
        self,
        group: HookGroup,
        key: Key,
        finish: Callable[[], SavedVolume],
        *writers: list[Manifest] | None,
    ) -> None:
        """Add a volume to the backup. `writers` are from before and after it was read."""
        consistency: Consistency = "none" if self._saver else "crash"
        if None not in writers:
            pods = [pod for seen in writers for pod in seen or ()]
            consistency = "idle" if not pods else "hooks" if group.has_held(pods) else consistency
        if consistency in ("none", "crash") and any(hooks.has_held for hooks in group.hooks):
            self.warnings.append(
                f"The hooks did not hold {key.namespace}/{key.name} still. A Pod that may write to "
                "it has no hooks, or was started or restarted meanwhile."
            )
        with self._as_gap(key):
            self.volumes.append(finish().model_copy(update={"consistency": consistency}))

    def _writers(self, claim: Key) -> list[Manifest] | None:
        with suppress(ClusterError):
            return writers_of(claim.name, self._pods(claim.namespace))
        return None

    def _tell(self, claim: Key, state: str) -> None:
        self._meter.advance(0, f"{claim.namespace}/{claim.name}: {state}")

    @contextmanager
    def _as_gap(self, key: Key) -> Iterator[None]:
        try:
            yield
        except (VolumeError, ClusterError, StoreError) as error:
            self._lacks_data(key, str(error).rstrip("."))

    def _still_there(self, key: Key) -> Manifest:
        claim = self._client.get(CLAIMS, key.namespace, key.name)
        if claim is None or claim["metadata"]["uid"] != self._choice.claim(key)["metadata"]["uid"]:
            raise VolumeError("it was deleted during the backup")
        if dig(claim, "status", "phase") == "Lost":
            raise VolumeError("it has lost its volume")
        if mark_of(claim, UNFILLED):
            raise VolumeError("a restore has not finished filling it")
        return claim

    def _save_files(self, saver: FileSaver, what: ToSave) -> SavedVolume:
        volume, unread = saver.save(what, partial(self._tell, what.claim))
        if unread:
            self._lacks_data(what.claim, unread)
        added = volume.bytes_added + self._added_before.get(what.claim, 0)
        return volume.model_copy(update={"bytes_added": added, "excluded_paths": what.excluded})

    def _to_save(self, claim: Manifest, pods: list[Manifest]) -> ToSave:
        key = key_of(claim)
        if claim["spec"].get("volumeMode") == "Block":
            raise VolumeError("it is a block device, and has no files; use --volume-data snapshots")
        users = users_of(key.name, pods)
        user = min(users, key=lambda pod: not pod["spec"].get("nodeName"), default=None)
        modes, node = claim["spec"]["accessModes"], dig(user, "spec", "nodeName") or ""
        if node and "ReadWriteOncePod" in modes:
            raise VolumeError("it is ReadWriteOncePod and in use; use --volume-data snapshots")
        workload = Workload.of_pod(user, key.name) if user else self._choice.idle_workload(key)
        return ToSave(key, workload, node, is_for_many_nodes(claim), self._options.exclude_paths)

    def _lacks_pods(self, namespace: str, claims: list[Key], error: ClusterError) -> None:
        self._lacks(PODS.resource, namespace, f"their hooks are not known: {error}")
        for key in claims:
            self._lacks_data(key, "its Pods' hooks are not known")

    def _lacks_data(self, key: Key, why: str) -> None:
        self.gaps.append(data_gap(key, why))

    def _lacks(self, resource: str, namespace: str, reason: str) -> None:
        self.gaps.append(Gap(group="", resource=resource, namespace=namespace, reason=reason))
