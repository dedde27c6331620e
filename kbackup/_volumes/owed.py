"""Keeping account of frozen Pods, and running the post hooks that other backups have left."""

import contextlib
import itertools
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kbackup._archive import owed_hooks
from kbackup._archive.owed_hooks import Debt, Owed, hook_keys, mark_in, mark_of, settle, unsettled
from kbackup._archive.series import Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import ClusterError, StoreError
from kbackup._base.processes import this_process
from kbackup._base.text import counted
from kbackup._base.threads import map_each, poll, run_each
from kbackup._cluster.client import Client
from kbackup._cluster.lists import pages
from kbackup._kube.manifests import Manifest, decode, key_of
from kbackup._kube.types.constants import PODS
from kbackup._model.results import Source, is_same_cluster
from kbackup._volumes.hooks import PodHooks, run_hook
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import is_active
from kbackup.stores import Store, StoredKey

log = logging.getLogger("kbackup")

_AT_ONCE = 8
# How long to wait for another backup to release a Pod.
_TURN_SECONDS = 900


class FrozenPods:
    """Keeps in the store, from any thread, which Pods one backup may have frozen."""

    def __init__(
        self,
        writer: BackupWriter,
        lineage: Lineage,
        labels: Mapping[str, str],
        earlier: Sequence[Debt] = (),
    ) -> None:
        """Set up the record of one backup's frozen Pods.

        `earlier` has the post hooks that other backups still owe. This backup's post hook replaces
        them.
        """
        self._store, self._attempt, self._earlier = writer.store, writer.id, list(earlier)
        self._is_encrypted = bool(writer.recipients.public_keys)
        self._record = Owed(
            backup=writer.name,
            source=lineage.source,
            series=lineage.series,
            named_series=lineage.named_series,
            cluster_name=lineage.cluster_name,
            labels=dict(labels),
            process=this_process(),
        )
        self._open: dict[str, PodHooks] = {}
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._beating: threading.Thread | None = None

    def owe(self, group: Iterable[PodHooks]) -> None:
        """Store the post hooks of Pods that are about to be frozen, or raise.

        It waits while another backup has one frozen, since either's post hook would end both.
        """
        if not (freezing := [each for each in group if each.freezes]):
            return
        marks = {mark_in(self._key(each)) for each in freezing}
        if poll(lambda: self._are_free(marks), _TURN_SECONDS):
            self._put(freezing)
            if self._are_free(marks):  # Of two that come at once, at least one sees the other.
                return
        raise VolumeError("another backup has the Pods frozen")

    def _are_free(self, marks: set[str]) -> bool:
        keys = hook_keys(self._store)
        own, known = owed_hooks.debt_prefix(self._attempt), {d.stored.key for d in self._earlier}
        others = (e.key for e in unsettled(keys) if not e.key.startswith(own))
        if rivals := {key for key in others if mark_in(key) in marks} - known:
            theirs = tuple(key.rpartition("/")[0] for key in rivals)
            dead = owed_hooks.left_behind(
                self._store, [e for e in keys if e.key.startswith(theirs)]
            )
            self._earlier += dead
            rivals -= {debt.stored.key for debt in dead}
        return not rivals

    def _put(self, group: list[PodHooks]) -> None:
        for hooks in group:
            pod, key = key_of(hooks.pod), self._key(hooks)
            with self._lock:
                self._open[key] = hooks
                if self._beating is None:
                    self._beating = threading.Thread(target=self._beat, daemon=True, name="kbackup")
                    self._beating.start()
            names = {} if self._is_encrypted else {"namespace": pod.namespace, "pod": pod.name}
            owed_hooks.put_owed(self._store, key, self._record.model_copy(update=names))

    def taken_over(self, group: Iterable[PodHooks]) -> list[PodHooks]:
        """Return the Pods whose post hook another run has handled, taking this run for dead."""
        if not (held := [each for each in group if each.has_held]):
            return []
        still = {each.key for each in unsettled(self._own_keys())}
        return [each for each in held if self._key(each) not in still]

    def conclude(self, group: Iterable[PodHooks]) -> None:
        """Settle the post hooks that have done their work. The others stay owed."""
        for hooks in group:
            key = self._key(hooks)
            if key not in self._open:
                continue
            if not hooks.may_be_frozen:
                settle(self._store, key)
            if hooks.may_be_frozen or hooks.has_held:
                for debt in (each for each in self._earlier if each.mark == mark_in(key)):
                    settle(self._store, debt.stored.key)
            self._open.pop(key, None)

    def close(self) -> None:
        """Settle the finished post hooks, and stop the heartbeat.

        Call this only once no post hook is running.
        """
        self._closed.set()
        if self._beating is None:
            return
        try:
            self.conclude(list(self._open.values()))
            self._beating.join()
            if unsettled(keys := self._own_keys()):
                owed_hooks.put_ended(self._store, self._attempt)
            owed_hooks.sweep(self._store, keys)
        except StoreError as error:
            log.warning("The next backup may run the post hooks once more. %s", error)

    def _key(self, hooks: PodHooks) -> str:
        return owed_hooks.key_for(self._attempt, hooks.pod["metadata"]["uid"])

    def _own_keys(self) -> list[StoredKey]:
        return hook_keys(self._store, owed_hooks.debt_prefix(self._attempt))

    def _beat(self) -> None:
        numbers = itertools.count(1)
        while not self._closed.wait(owed_hooks.BEAT_SECONDS):
            if self._open:
                with contextlib.suppress(StoreError):  # `taken_over` tells if harm came of it.
                    owed_hooks.put_debt_beat(self._store, self._attempt, next(numbers))


class Reach(NamedTuple):
    """Where a backup can look for Pods, if it may not list the whole cluster's."""

    source: Source
    namespaces: Sequence[str]
    series: str | None
    """The backup's series, if every backup in it has its Pods in these namespaces."""


def run_owed_hooks(
    client: Client, store: Store, keys: list[StoredKey], reach: Reach, may_run: bool
) -> list[Debt]:
    """Run the post hooks that earlier backups of this cluster owe. Returns those still owed."""
    owed_hooks.sweep(store, keys)
    by_pod: dict[str, list[Debt]] = defaultdict(list)
    for debt in owed_hooks.left_behind(store, keys):
        if debt.record is None or is_same_cluster(debt.record.source, reach.source):
            by_pod[debt.mark].append(debt)
    if by_pod and not may_run:
        log.warning(
            "An earlier backup may have left %s frozen, and --no-hooks runs no post hook. "
            "See `kbackup status`.",
            counted(len(by_pod), "Pod"),
        )
    if not (by_pod and may_run):
        return []
    search = _Search(client, reach, [debt for debts in by_pod.values() for debt in debts])

    def pay(debts: list[Debt]) -> list[Debt]:
        if pod := search.found.get(debts[0].mark):
            is_settled = _thaw(client, store, pod, debts)
        else:
            is_settled = any(map(search.is_gone, debts))
        for debt in debts if is_settled else ():
            settle(store, debt.stored.key)
        return [] if is_settled else debts

    left = [debt for debts in map_each(pay, by_pod.values(), _AT_ONCE) for debt in debts]
    if unseen := {debt.mark for debt in left} - search.found.keys():
        log.warning(
            "An earlier backup may have left %s frozen that this one cannot find. "
            "See `kbackup status`.",
            counted(len(unseen), "Pod"),
        )
    owed_hooks.sweep(store, hook_keys(store))
    return left


def _thaw(client: Client, store: Store, pod: Manifest, debts: list[Debt]) -> bool:
    """Run a Pod's post hook as its annotations have it now. Returns whether that settles it."""
    hooks, name = PodHooks(client, pod), f"{key_of(pod).namespace}/{key_of(pod).name}"
    now = {each.key for each in unsettled(hook_keys(store)) if mark_in(each.key) == debts[0].mark}
    if not now or now - {debt.stored.key for debt in debts}:
        return False  # Another backup has run it just now, or has the Pod frozen and will.
    problem = "it no longer has both hooks"
    if hooks.pre and hooks.post:
        problem = run_hook(client, pod, hooks.post)
    if problem:
        log.warning("An earlier backup may have left the Pod %s frozen, and %s.", name, problem)
    else:
        log.warning("Ran the post hook of the Pod %s, which an earlier backup owed.", name)
    return not problem


class _Search:
    """Looks for the Pods of debts by their UIDs."""

    def __init__(self, client: Client, reach: Reach, debts: list[Debt]) -> None:
        self._client, self._reach = client, reach
        self._marks = {debt.mark for debt in debts}
        self._listed: set[str] = set()
        self.found: dict[str, Manifest] = {}
        # "" is the whole cluster.
        wanted = {(debt.record and debt.record.namespace) or "" for debt in debts}
        run_each(self._list, wanted, _AT_ONCE)
        if "" in wanted - self._listed:
            run_each(self._list, set(reach.namespaces) - wanted, _AT_ONCE)

    def is_gone(self, debt: Debt) -> bool:
        """Return whether the search covered every place where a debt's Pod could be."""
        if debt.record is None:  # The debt may be another cluster's.
            return False
        if self._listed & {"", debt.record.namespace}:
            return True
        is_own = debt.record.series == self._reach.series and bool(self._reach.namespaces)
        return is_own and self._listed.issuperset(self._reach.namespaces)

    def _list(self, namespace: str) -> None:
        with contextlib.suppress(ClusterError):
            for page in pages(self._client.transport, PODS, namespace, outlast_compaction=True):
                for pod in (decode(body) for _, body in page.objects):
                    mark = mark_of(pod["metadata"]["uid"])
                    if mark in self._marks and is_active(pod):
                        self.found[mark] = pod
            self._listed.add(namespace)
