"""Keeping --prune and undo from deleting an object that is still in use."""

from collections import defaultdict
from functools import cache, cached_property
from typing import NamedTuple

from kbackup._base.text import some_of
from kbackup._kube.addons import ADDON_WORKLOADS
from kbackup._kube.backends import WEBHOOK_KINDS, required_backends, selects_pods_of
from kbackup._kube.identity import API_SERVICE, STORAGE_CLASS, Key
from kbackup._kube.manifests import Manifest, controller_of, dig, key_of, kind_of
from kbackup._kube.pods import why_pods_stay
from kbackup._kube.references import POD_SPEC_PATHS, references, storage_secrets
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Decision, Delete, Fail, Unchanged, Update, following
from kbackup._restore.usage import USED, USERS, is_user

_STORAGE = ("PersistentVolume", STORAGE_CLASS)
_CALLERS = (*WEBHOOK_KINDS, API_SERVICE)


class _Changed(NamedTuple):
    """When an object was last written. The revision tells apart two writes of one second."""

    time: str
    revision: int


_UsersByObject = dict[Key, dict[Key, _Changed]]


class Users:
    """Tells which live objects name one that is to be deleted."""

    def __init__(self, decisions: Decisions, inputs: PlanInputs) -> None:
        self._decisions, self._engine = decisions.values(), inputs.engine
        self._is_undo = inputs.must_stay is None
        self._in_namespace = cache(self._read)

    @cached_property
    def _planned(self) -> dict[Key, Decision]:
        return {each.key: each for each in self._decisions}

    def naming(self, key: Key) -> list[Key]:
        """Return the objects in its namespace that refer to `key` now."""
        is_usable = key.qualified_kind in USED
        return list(self._in_namespace(key.namespace).get(key, ())) if is_usable else []

    def staying(self, key: Key) -> list[Key]:
        """Return the live objects that would still refer to `key` after the plan."""
        users = self._of(key)
        left = [u for u in users if not self._lets_go(self._planned.get(u))]
        if not (self._is_undo and left):
            return left
        # A user unchanged since the restore created the object lacked it before, too.
        metadata = dig(self._engine.inputs.live.get(key), "metadata") or {}
        created = _Changed(metadata.get("creationTimestamp") or "", _revision(metadata))
        return [u for u in left if isinstance(self._planned.get(u), Fail) or users[u] > created]

    def _lets_go(self, user: Decision | None) -> bool:
        """Return whether the plan deletes a user, or writes it so that its Pods are replaced."""
        if not isinstance(user, Update) or user.key.qualified_kind not in POD_SPEC_PATHS:
            return user is not None and user.writes
        saved = self._engine.inputs.saved.get(user.candidate.entry.key)
        return not why_pods_stay(saved)

    def written_first(self, key: Key) -> list[Key]:
        """Return the users of `key` that the plan rolls back, and the webhooks that it deletes."""
        planned = (each for each in map(self._planned.get, self._of(key)) if each and each.writes)
        return [d.key for d in planned if d.action != "delete" or d.key.qualified_kind in _CALLERS]

    def _of(self, key: Key) -> dict[Key, _Changed]:
        kind = key.qualified_kind
        users = self._in_namespace(key.namespace).get(key, {}) if kind in USED else {}
        if kind in ("Service", *ADDON_WORKLOADS):
            users = users | self._of_backends.get(key, {})
        if key.qualified_kind == "Secret":
            users = users | self._of_storage.get(key, {})
        # A user that is as it was saved lacked the object at the time of the backup too.
        return {u: at for u, at in users.items() if not isinstance(self._planned.get(u), Unchanged)}

    def _read(self, namespace: str) -> _UsersByObject:
        users: _UsersByObject = defaultdict(dict)
        for kind in USERS:
            for live in filter(is_user, self._engine.inputs.live.all(kind, namespace)):
                user, changed = self._written_through(live), _last_changed(live)
                for reference in references(kind, live):
                    users[reference.target][user] = changed
        return users

    @cached_property
    def _of_storage(self) -> _UsersByObject:
        users: _UsersByObject = defaultdict(dict)
        for kind in _STORAGE:
            for live in self._engine.inputs.live.all(kind, ""):
                for secret in storage_secrets(live):
                    users[secret][key_of(live)] = _last_changed(live)
        return users

    @cached_property
    def _of_backends(self) -> _UsersByObject:
        """The webhooks and APIServices that would block the cluster without each backend."""
        users: _UsersByObject = defaultdict(dict)
        lookup = self._engine.inputs.live
        for live in (each for kind in _CALLERS for each in lookup.all(kind, "")):
            for key in required_backends(live):
                service = lookup.get(key) or {}
                around = (w for kind in ADDON_WORKLOADS for w in lookup.all(kind, key.namespace))
                for used in (key, *(key_of(w) for w in around if selects_pods_of(service, w))):
                    users[used][key_of(live)] = _last_changed(live)
        return users

    def _written_through(self, live: Manifest) -> Key:
        """Return the object or the nearest of its controllers that the plan writes, else itself."""
        inputs, seen = self._engine.inputs, [key_of(live)]
        while not (seen[-1] in self._planned and self._planned[seen[-1]].writes):
            owner = controller_of(live)
            key = owner and inputs.key(kind_of(owner), owner["name"], seen[-1].namespace)
            found = inputs.live.get(key) if key and key not in seen else None
            if not (key and found):
                return seen[0]
            live = found
            seen.append(key)
        return seen[-1]


def spare_what_is_used(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Delete an object only once nothing names it: after its users' updates, or not at all."""
    users, changed = Users(decisions, inputs), list[Decision]()
    for deletion in (each for each in decisions.values() if isinstance(each, Delete)):
        if staying := users.staying(deletion.key):
            why = f"{some_of(staying, 3)} still uses it, and is not rolled back"
            changed.append(held_back(deletion, why))
        else:
            changed.append(following(deletion, users.written_first(deletion.key)))
    return PlanChanges(changed)


def _last_changed(live: Manifest) -> _Changed:
    metadata = live["metadata"]
    own = (each for each in metadata.get("managedFields") or () if not each.get("subresource"))
    times: list[str] = [metadata.get("creationTimestamp") or "", *(e.get("time", "") for e in own)]
    return _Changed(max(times), _revision(metadata))


def _revision(metadata: Manifest) -> int:
    revision = metadata.get("resourceVersion") or ""
    return int(revision) if revision.isdecimal() else 0


def held_back(decision: Decision, why: str) -> Fail:
    """Turn a write into a failure, for the sake of another object."""
    what = "deleted" if isinstance(decision, Delete) else "written"
    return decision.failed(f"it is not {what}, because {why}", "dependency")
