"""Sending the writes of a restore, and recording each for an undo."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Self

from kbackup._base.errors import StoreError
from kbackup._base.threads import poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, each
from kbackup._kube.metadata import DEFAULT_MANAGER
from kbackup._restore.outcomes import Mutation, Safeguard
from kbackup._restore.survey import HOLD_DATA
from kbackup._rules.context import RejectedError
from kbackup._rules.fingerprint import Fingerprinter
from kbackup._rules.metadata import pending_for

_EDITED = "edited"
"""Stands for the fingerprint of an object that another client changed between two writes."""


class Written(NamedTuple):
    """The server's answer to a write."""

    manifest: Manifest
    warnings: list[str]
    is_real: bool = True
    """False if a dry run made the answer up, because it could not ask the server."""


class WriteRequest(NamedTuple):
    """One write. A mapping as the body of a patch is a merge patch, and a list a JSON Patch."""

    verb: Literal["create", "patch", "delete"]
    type: ResourceType
    key: Key
    body: Manifest | list[Manifest]
    manager: str = DEFAULT_MANAGER
    subresource: str = ""


def key_in(type: ResourceType, manifest: Manifest) -> Key:
    metadata = manifest["metadata"]
    return Key(type.group, type.kind, metadata.get("namespace") or "", metadata["name"])


class Writer:
    """Sends writes, and records each that changes the cluster."""

    takes_effect = True
    """Whether controllers see the writes, so that there is something to wait for."""

    def __init__(self, client: Client, timeout: float, safeguard: Safeguard | None = None) -> None:
        self.fingerprint = Fingerprinter()
        self.client, self.timeout = client, timeout
        self._safeguard = safeguard
        self.mutations: list[Mutation] = []
        self.under_way: dict[int, Key] = {}
        """The writes that have no answer yet. After Ctrl-C, some never get one."""
        self._on_behalf_of: Key | None = None
        self._last: dict[Key, Mutation] = {}
        """The last write to each object that may get another."""

    def on_behalf_of(self, key: Key) -> Self:
        """Return a writer that shares this one's record, and attributes its writes to `key`."""
        writer = copy.copy(self)
        writer._on_behalf_of = key
        return writer

    def read(self, type: ResourceType, key: Key) -> Manifest | None:
        return self.client.get(type, key.namespace, key.name)

    def create(self, type: ResourceType, manifest: Manifest, manager: str) -> Written:
        return self.send(WriteRequest("create", type, key_in(type, manifest), manifest, manager))

    def patch_live(
        self, type: ResourceType, live: Manifest, patch: Manifest, subresource: str = ""
    ) -> Manifest:
        """Send a merge patch that cannot land on a later object of the same name."""
        body = {**patch, "metadata": {**patch.get("metadata", {}), "uid": live["metadata"]["uid"]}}
        request = WriteRequest("patch", type, key_in(type, live), body, subresource=subresource)
        return self.send(request, partial(_without_patch, patch, live)).manifest

    def is_saved(self, key: Key, live: Manifest) -> bool:
        """Return whether the safety backup holds the object as it is now."""
        if self._safeguard is None:
            return True
        return self._safeguard.saved(key) == (live["metadata"]["uid"], self.fingerprint(key, live))

    def note_kept_files(self, key: Key, are_kept: bool = True) -> None:
        if self._safeguard:
            self._safeguard.note_kept_files(key, are_kept)

    def delete(self, type: ResourceType, live: Manifest, is_remade: bool = False) -> None:
        """Delete exactly this version of an object, and orphan its dependents.

        It must be in the safety backup, unless its controller makes it again.
        """
        key = key_in(type, live)
        if self._safeguard and not is_remade:
            saved = self._safeguard.saved(key)
            if saved is None or saved[0] != live["metadata"]["uid"]:
                raise RejectedError("fail", f"{key} is not deleted: the safety backup lacks it")
            try:
                self._safeguard.before_deletion(key)
            except StoreError as error:
                reason = f"it is not deleted, because that could not be recorded: {error}"
                raise RejectedError("fail", reason) from error
        options = {
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": "Orphan",
            "preconditions": {name: live["metadata"][name] for name in ("uid", "resourceVersion")},
        }
        self.send(WriteRequest("delete", type, key, options))

    def delete_own(self, type: ResourceType, key: Key) -> None:
        """Delete an object that a restore has created, and has not finished."""
        live = self.read(type, key)
        if live and pending_for(live) is not None:
            options = {"preconditions": {"uid": live["metadata"]["uid"]}}
            self.send(WriteRequest("delete", type, key, options))

    def send(
        self, request: WriteRequest, unpatched: Callable[[Manifest], Manifest] | None = None
    ) -> Written:
        """Send a write, and record how it left the object.

        For a patch that only finishes earlier work, `unpatched` takes that patch out of the answer.
        The rest must be as it was, or an undo would take another client's edit for the restore's.
        """
        if self._safeguard:
            self._safeguard.before_write()
        self.under_way[id(request)] = request.key
        try:
            written = self._request(request, dry_run=False)
        except BaseException as error:
            if not isinstance(error, ApiError) or error.may_have_committed:
                self._record(request, "")
            del self.under_way[id(request)]
            raise
        if request.verb == "delete":
            self._record(request, dig(request.body, "preconditions", "uid"))
        else:
            key, live = request.key, written.manifest
            uid = dig(live, "metadata", "uid") or ""
            fingerprint = self.fingerprint(key, live) if uid else ""
            if uid and unpatched and self._was_edited(key, live, fingerprint, unpatched):
                fingerprint = _EDITED
            self._record(request, uid, fingerprint, bool(uid) and pending_for(live) is not None)
        del self.under_way[id(request)]
        return written

    def try_out(self, request: WriteRequest) -> Written:
        """Ask what the server would say, and change nothing."""
        return self._request(request, dry_run=True)

    def await_deletion(self, type: ResourceType, key: Key) -> None:
        """Wait until the object that is being deleted is gone, or fail."""

        def is_gone() -> bool:
            return not dig(self.read(type, key), "metadata", "deletionTimestamp")

        if poll(is_gone, self.timeout):
            return
        live = self.read(type, key)
        causes = dig(live, "metadata", "finalizers")
        if type.id == "namespaces":
            conditions = each(live, "status", "conditions")
            causes = [c.get("message") for c in conditions if c["status"] == "True"]
        detail = f" ({'; '.join(map(str, causes))})" if causes else ""
        raise RejectedError("fail", f"it is still being deleted after {self.timeout:g} s{detail}")

    def await_orphaning(self, type: ResourceType, key: Key) -> None:
        """Wait until the object that is being deleted has let its dependents go, or fail."""

        def has_let_go() -> bool:
            return "orphan" not in (dig(self.read(type, key), "metadata", "finalizers") or ())

        if not poll(has_let_go, self.timeout):
            reason = f"the garbage collector has not dealt with {key} after {self.timeout:g} s"
            raise RejectedError("fail", reason)

    def _was_edited(
        self, key: Key, live: Manifest, fingerprint: str, unpatched: Callable[[Manifest], Manifest]
    ) -> bool:
        """Whether another client has changed the object since it was last written or saved."""
        if self._safeguard is None or key.qualified_kind in HOLD_DATA:  # Binding edits those.
            return False
        last = self._last.get(key)
        before = (last.uid, last.fingerprint) if last else self._safeguard.saved(key)
        uid, expected = before or ("", "")
        if uid != live["metadata"].get("uid") or expected in ("", fingerprint):
            return False
        return self.fingerprint(key, unpatched(live)) != expected

    def _record(
        self, request: WriteRequest, uid: str, fingerprint: str = "", is_pending: bool = False
    ) -> None:
        key = request.key
        mutation = Mutation(key, request.verb, uid, self._on_behalf_of or key, fingerprint)
        self.mutations.append(mutation)
        if is_pending or request.verb == "patch" or key in self._last:
            self._last[key] = mutation

    def _request(self, request: WriteRequest, dry_run: bool) -> Written:
        verb, type, (_, _, namespace, name), body, manager, subresource = request
        query = {"fieldManager": manager, "dryRun": dry_run and "All"}
        if verb == "patch" or isinstance(body, list):
            answer = self.client.patch(type, namespace, name, body, subresource, **query)
        elif verb == "create":
            answer = self.client.create(type, body, **query)
        else:
            answer = self.client.delete(type, namespace, name, body, dry_run)
        return Written(decode(answer.body), answer.warnings)


def _without_patch(patch: Manifest, before: Manifest, after: Manifest, depth: int = 2) -> Manifest:
    """Return `after` with the patched fields as in `before`.

    Below `depth`, a field goes back whole, since the server may have added defaults to it.
    """
    result = dict(after)
    for name, value in patch.items():
        if isinstance(value, dict) and (depth > 1 or name in ("annotations", "labels")):
            old, new = before.get(name) or {}, after.get(name) or {}
            result[name] = _without_patch(value, old, new, depth - 1)
        elif name in before:
            result[name] = before[name]
        else:
            result.pop(name, None)
    return result
