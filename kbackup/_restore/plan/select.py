"""Gathering what the planner decides on: the selected objects, what they need, and the target."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import DamagedError
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import (
    CRD,
    NAMESPACE,
    NAMESPACES,
    Entry,
    Key,
    ResourceType,
    split_api_version,
)
from kbackup._kube.manifests import NO_LABELS, Manifest, decode, encode
from kbackup._kube.references import GRANT_KINDS, granted_accounts
from kbackup._model.objects import checked_manifest
from kbackup._model.progress import Meter
from kbackup._model.selection import Selection
from kbackup._restore.plan.decide import decide
from kbackup._restore.plan.live import Live, Pairs, Wanted, pair_with_live
from kbackup._restore.plan.versions import Choice, choose_version
from kbackup._restore.types import Step
from kbackup._rules.engine import Preparer


def saved_manifest(step: Step, body: bytes) -> Manifest:
    """In the version in which it is to be written."""
    manifest = checked_manifest(step.entry, body)
    manifest["apiVersion"] = step.type.api_version
    return manifest


def bare_namespace(name: str) -> bytes:
    return encode({"apiVersion": "v1", "kind": NAMESPACE, "metadata": {"name": name}})


class Drafter:
    def __init__(
        self,
        snapshot: StoredObjects,
        selection: Selection,
        client: Client,
        preparer: Preparer,
        meter: Meter,
    ) -> None:
        self._snapshot, self._selection, self._client = snapshot, selection, client
        self._preparer, self._around, self._meter = preparer, preparer.around, meter
        self._version: Callable[[ResourceType], Choice] = cache(
            lambda type: choose_version(type, self._around)
        )
        self._steps: dict[Key, Step] = {}
        """By saved identity."""
        self._claimed: dict[Key, Step] = {}
        """By identity in the target."""
        self._absent_namespaces: set[str] = set()

    def draft(self, entries: list[Entry]) -> dict[Key, Step]:
        self._meter.total = 0
        namespaces = self._namespaces_of(entries)
        for step in self._draft(namespaces):
            # What is in a namespace that is being deleted is as good as gone.
            if step.action == "create" and not step.live_uid:
                self._absent_namespaces.add(step.key.name)
        batch = entries + self._definitions_of(entries)
        while steps := self._draft(batch):
            batch = [*self._needed_by(steps), *self._grants_to(steps)]
        return self._steps

    def _namespaces_of(self, entries: list[Entry]) -> list[Entry]:
        names = {e.name if e.type.id == "namespaces" else e.namespace for e in entries} - {""}
        return [self._namespace(name) for name in sorted(names)]

    def _namespace(self, name: str) -> Entry:
        stored = self._snapshot.find(Key.of(NAMESPACE, name))
        usable = stored and self._selection.may_add(stored.type)
        return stored if stored and usable else Entry(NAMESPACES, "", name, NO_LABELS)

    def _definitions_of(self, entries: Iterable[Entry]) -> list[Entry]:
        return self._addable(Key.of(CRD, id) for id in sorted({entry.type.id for entry in entries}))

    def _needed_by(self, steps: list[Step]) -> list[Entry]:
        everything = self._around.options.with_dependencies
        sources = {
            self._around.naming.source(key, step.entry.namespace): None
            for step in steps
            for key in step.needs
            if (everything or not key.namespace) and key not in self._claimed
        }
        found = self._addable(sources)
        return found + self._namespaces_of(found) + self._definitions_of(found)

    def _grants_to(self, steps: list[Step]) -> list[Entry]:
        accounts = {step.entry.key for step in steps if step.key.qualified_kind == "ServiceAccount"}
        types = filter(None, map(self._snapshot.catalog.named, GRANT_KINDS if accounts else ()))
        keys = (entry.key for type in types for entry in self._snapshot.entries(type))
        return [
            entry
            for entry in self._addable(keys)
            if not accounts.isdisjoint(granted_accounts(self._around.saved.get(entry.key) or {}))
        ]

    def _addable(self, sources: Iterable[Key]) -> list[Entry]:
        found = (self._snapshot.find(key) for key in sources if key not in self._steps)
        return [entry for entry in found if entry and self._selection.may_add(entry.type)]

    def _draft(self, entries: list[Entry]) -> list[Step]:
        steps = [step for entry in entries if (step := self._new_step(entry))]
        self._meter.total = len(self._steps)
        wanted: dict[ResourceType, Wanted] = defaultdict(dict)
        unserved: Pairs = []
        for step in steps:
            if step.action != "create":
                self._meter.advance()
            elif step.unserved:
                unserved.append((step.entry, None))
            else:
                wanted[step.type][step.key.namespace, step.key.name] = step.entry
        self._decide_all(unserved)
        for pairs in pair_with_live(self._client, wanted, self._absent_namespaces):
            self._decide_all(pairs)
        return steps

    def _new_step(self, entry: Entry) -> Step | None:
        source = entry.key
        if source in self._steps:
            return None
        type, unserved = self._version(entry.type)
        step = Step(entry, self._around.naming.target(source), type, unserved=unserved)
        step.shared = not entry.namespace and not self._is_asked_for(entry)
        self._steps[source] = step
        if type.verbs and "create" not in type.verbs:
            step.action, step.reason = "skip", "this kind cannot be created"
        self._claim(step)
        return step

    def _is_asked_for(self, entry: Entry) -> bool:
        saved_on_purpose = self._snapshot.own_selection.owns(entry)
        named = entry.type.id in self._selection.named_kinds
        return bool(entry.chunk) and self._selection.owns(entry) and (saved_on_purpose or named)

    def _claim(self, step: Step) -> None:
        first = self._claimed.setdefault(step.key, step)
        if first is not step:
            source, saved = step.entry.key, self._around.saved.get(step.entry.key)
            harmless = saved is None or self._preparer.is_left_to_the_cluster(source, saved)
            step.action = "skip" if harmless or step.type.id == "namespaces" else "fail"
            step.reason = f"{first.entry.key} is restored under the same name"
            step.live_uid, step.exists = "", False

    def _decide_all(self, pairs: Pairs) -> None:
        lives = {id(entry): live for entry, live in pairs}
        on_damage = self._lose if self._around.options.salvage else None
        for entry, _ in pairs:
            if not entry.chunk:
                self._decide(entry, bare_namespace(entry.name), lives[id(entry)])
        for entry, body in self._snapshot.read((e for e, _ in pairs if e.chunk), on_damage):
            try:
                self._decide(entry, body, lives[id(entry)])
            except DamagedError as error:
                if on_damage is None:
                    raise
                on_damage([entry], error)
        self._meter.advance(len(pairs))

    def _lose(self, entries: list[Entry], error: DamagedError) -> None:
        for entry in entries:
            step = self._steps[entry.key]
            step.action, step.reason, step.lost = "fail", f"it is lost: {error}", True

    def _decide(self, entry: Entry, body: bytes, live: Live) -> None:
        step = self._steps[entry.key]
        expected = step.key, step.type
        if not self._snapshot.details.exhaustive:
            # Imported manifests of one kind may each have their own version.
            _, version = split_api_version(checked_manifest(entry, body)["apiVersion"])
            step.type, step.unserved = self._version(entry.type.at(version))
        self._decide_against(step, body, live if step.type == expected[1] else self._read(step))
        if step.key != expected[0]:  # A transform gave it another name.
            del self._claimed[expected[0]]
            self._decide_against(step, body, self._read(step))
            self._claim(step)

    def _decide_against(self, step: Step, body: bytes, live: Live) -> None:
        manifest = decode(live) if isinstance(live, bytes) else None
        decide(step, lambda: saved_manifest(step, body), manifest, self._preparer)
        if isinstance(live, ApiError) and step.action == "create":
            step.reason += f"; or it may exist, since reading it gave HTTP {live.status}"
            if live.status == 403 and (step.shared or step.type.id == "namespaces"):
                step.action = "skip"
                step.reason = "it cannot be read with these rights, so it is taken to exist"

    def _read(self, step: Step) -> Live:
        try:
            return self._client.get_raw(step.type, step.key.namespace, step.key.name)
        except ApiError as refusal:
            return refusal
