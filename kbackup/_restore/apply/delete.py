"""Carrying out the plan's deletions, without leaving any choice to the garbage collector.

Every object is deleted with the Orphan policy, and then each of its planned dependents by itself.
So a dependent that is new, or that the caller cannot see, only loses its owner.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from kbackup._base.retry import with_retries
from kbackup._base.text import some_of
from kbackup._base.threads import poll
from kbackup._cluster.discovery import discover
from kbackup._cluster.errors import ApiError
from kbackup._cluster.listing import scan
from kbackup._kube.catalog import Catalog
from kbackup._kube.controllers import INERT, MAKES
from kbackup._kube.finalizers import foreign_finalizers
from kbackup._kube.identity import NAMESPACE, Key, is_builtin_group
from kbackup._kube.manifests import Manifest, dig
from kbackup._kube.selectors import Selector
from kbackup._restore.apply.owners import on_conflict
from kbackup._restore.apply.writer import Writer, WriteRequest, key_in
from kbackup._restore.outcomes import Outcome
from kbackup._restore.survey import (
    HOLD_OBJECTS,
    Item,
    Survey,
    is_cluster_made,
    is_ephemeral_claim,
    is_made_by,
    places_of,
    tied_type,
)
from kbackup._restore.types import CHANGED_SINCE_PLAN, Delete, LiveObject, RestorePlan
from kbackup._restore.usage import USED, uses_in
from kbackup._rules.context import RejectedError
from kbackup._rules.engine import RuleEngine

# The time for a controller to clean up after a deletion, such as a Service's Endpoints.
_CLEARING_SECONDS = 3
# The time for a controller to show that it is there, by removing its finalizer.
_FINALIZING_SECONDS = 15


class Deleter:
    """Deletes what the plan showed and the safety backup holds, and what controllers make again."""

    def __init__(self, plan: RestorePlan, engine: RuleEngine) -> None:
        self._plan, self._engine = plan, engine
        self._catalog = engine.inputs.live.catalog
        self._lock = threading.Lock()
        self._survey: Survey | None = None
        self._last_seen: dict[str, Manifest] = {}
        """The last manifest of each deleted object that has a built-in controller, by UID."""
        self._gone: set[str] = set()
        self._users: dict[str, dict[Key, dict[Key, str]]] = {}
        """For each namespace, the keys and UIDs of each object's users. Read on first use."""

    def delete(self, writer: Writer, decision: Delete, outcome: Outcome) -> None:
        """Delete the object, unless it has changed since the plan, and then its dependents."""
        own = decision.live
        if not outcome.written:
            self._check(writer, decision)
        with_retries(lambda: self._delete(writer, own, decision.fingerprint), on_conflict)
        outcome.written = True
        if decision.releases and writer.takes_effect:
            outcome.warnings += with_retries(lambda: _release(writer, decision), on_conflict)
        writer.await_deletion(own.type, own.key)
        self._delete_dependents(writer, own, decision, outcome)
        outcome.state = "done"

    def _check(self, writer: Writer, decision: Delete) -> None:
        """Fail the deletion if it could not be carried out as it was planned."""
        if gained := [item.live.key for item in self._gained(writer, decision)]:
            raise _held(f"it has become the owner of {some_of(gained, 3)} since the plan was made")
        if users := self._new_users(writer, decision):
            raise _held(f"{some_of(users, 3)} has come to use it since the plan was made")
        for each in decision.cascades_to:
            live = None if each.is_remade else writer.read(each.type, each.key)
            if live and _uid(live) == each.uid and not writer.is_saved(each.key, live):
                raise _held(f"{each.key}, which would go with it, has just changed")
        samples = {each.type.id: each for each in decision.cascades_to if each.owner}
        for each in samples.values():
            if each.type.id not in INERT and not _may_delete(writer, each):
                raise _held(f"you may not delete its {each.type.id}, which would be left behind")
        if decision.key.qualified_kind in HOLD_OBJECTS and writer.takes_effect:
            is_clear = poll(lambda: not self._about_contents(writer, decision), _CLEARING_SECONDS)
            if not is_clear and (why := self._about_contents(writer, decision)):
                raise _held(why)

    def _new_users(self, writer: Writer, decision: Delete) -> list[Key]:
        key, seen = decision.key, decision.seen
        if key.qualified_kind not in USED:
            return []
        with self._lock:
            if key.namespace not in self._users:
                found: dict[Key, dict[Key, str]] = defaultdict(dict)
                for used, user, uid in uses_in(writer.client, self._catalog, key.namespace):
                    found[used][user] = uid
                self._users[key.namespace] = found
        return sorted(
            user
            for user, uid in self._users[key.namespace].get(key, {}).items()
            if not ((key, user) in seen.uses or self._is_restored(user))
            # This run may have orphaned one of these, and is about to delete it.
            if not (user.kind in ("Pod", "ReplicaSet", "Job") and uid in seen.uids)
        )

    def _gained(self, writer: Writer, decision: Delete) -> Iterator[Item]:
        """Yield the dependents that the plan did not know of, and that no controller has made."""
        survey = self._surveyed(writer)
        for owner in (decision.live, *decision.cascades_to):
            tied = [
                i for i in survey.tied.get(owner.key, ()) if i.live.uid not in decision.seen.uids
            ]
            if tied and tied_type(owner.key, writer.read(owner.type, owner.key)):
                yield from tied
            if owner.is_remade and owner.type.id == "pods":
                continue  # Any rollout would delete it.
            for item in survey.dependents.get(owner.uid, ()):
                is_planned = (owner.uid, item.live.uid) in decision.seen.links
                is_written = item.live.key in self._plan.by_key
                if not (is_planned or is_written or is_made_by(owner, item)):
                    yield item

    def _surveyed(self, writer: Writer) -> Survey:
        """Return a survey of the cluster, taken on first use. The plan's own may be hours old."""
        with self._lock:
            if self._survey is None:
                keys = [each.key for each in self._plan.writes if isinstance(each, Delete)]
                self._survey = Survey(writer.client, self._catalog, places_of(keys))
            return self._survey

    def _about_contents(self, writer: Writer, decision: Delete) -> str:
        """Return why the contents of a Namespace or CRD forbid its deletion, or ""."""
        key, catalog = decision.key, discover(writer.client.transport)
        if key.qualified_kind == NAMESPACE:
            survey = Survey(writer.client, catalog, [key.name])
        else:
            survey = Survey(writer.client, catalog, [""], filter(None, [catalog.by_id(key.name)]))
        if not dig(writer.read(decision.type, key), "metadata"):
            return ""
        if unread := survey.unread_contents(key):
            return f"it may hold {some_of(unread, 3)}, which cannot be read"
        kept = [i.live.key for i in survey.contents[key] if not self._may_go(writer, i, decision)]
        return f"it has gained {some_of(kept, 3)} since the plan was made" if kept else ""

    def _may_go(self, writer: Writer, item: Item, decision: Delete) -> bool:
        live = writer.read(item.live.type, item.live.key)
        if live is None or item.live.type.id in INERT:
            return True
        if item.live in decision.cascades_to and writer.is_saved(item.live.key, live):
            return True
        return is_cluster_made(item, live, self._engine)

    def _delete(self, writer: Writer, planned: LiveObject, fingerprint: str = "") -> None:
        """Delete exactly the planned object.

        If a fingerprint is given, the object must still match it.
        """
        live = writer.read(planned.type, planned.key)
        if live is not None and _uid(live) != planned.uid and fingerprint:
            raise RejectedError("fail", CHANGED_SINCE_PLAN)
        if live is None or _uid(live) != planned.uid:
            return  # It is gone, and a controller may have made another.
        if planned.type.id in MAKES:
            self._last_seen[planned.uid] = live
        if live["metadata"].get("deletionTimestamp"):
            return
        if fingerprint and fingerprint != writer.fingerprint(planned.key, live):
            raise RejectedError("fail", CHANGED_SINCE_PLAN)
        is_checked = fingerprint or (planned.owner and not planned.is_remade)
        if is_checked and not writer.is_saved(planned.key, live):
            reason = f"{planned.key} has changed since the safety backup, and was left alone"
            raise RejectedError("fail", reason)
        try:
            writer.delete(planned.type, live, planned.is_remade)
        except ApiError as error:
            if error.status != 404:
                raise

    def _delete_dependents(
        self, writer: Writer, owner: LiveObject, decision: Delete, outcome: Outcome
    ) -> None:
        self._gone.add(owner.uid)
        planned = [each for each in decision.cascades_to if each.owner == owner.uid]
        for each in (*planned, *self._made_since(writer, owner, decision)):
            if not (each.is_remade or self._has_no_other_owner(writer, each)):
                continue
            try:
                with_retries(partial(self._delete, writer, each), on_conflict)
            except ApiError as error:
                if error.status != 403 or each.type.id not in INERT:
                    raise
                outcome.warnings.append(
                    f"you may not delete its {each.type.id}, so they stay; they have no effect"
                )
                continue
            if each.type.id in MAKES or self._surveyed(writer).dependents.get(each.uid):
                writer.await_orphaning(each.type, each.key)
                self._delete_dependents(writer, each, decision, outcome)

    def _has_no_other_owner(self, writer: Writer, dependent: LiveObject) -> bool:
        owners = dig(writer.read(dependent.type, dependent.key), "metadata", "ownerReferences")
        return all(each["uid"] in self._gone for each in owners or ())

    def _made_since(self, writer: Writer, owner: LiveObject, decision: Delete) -> list[LiveObject]:
        """Find what the controller of a deleted object has made for it since the plan."""
        known = self._surveyed(writer).dependents.get(owner.uid, ())
        found = {
            item.live.uid: item.live
            for item in known
            if item.live.uid not in decision.seen.uids and is_ephemeral_claim(owner, item)
        }
        manifest = self._last_seen.get(owner.uid)
        if manifest and writer.takes_effect:
            # The owner references are gone by now, so match by name and labels.
            types = Catalog(filter(None, map(self._catalog.by_id, MAKES[owner.type.id])))
            query = {"labelSelector": _labels_of_dependents(owner, manifest)}
            listed, unread = scan(writer.client, types, [owner.key.namespace], query=query)
            if running := [place for place in unread if place.type.id not in INERT]:
                reason = f"its {running[0].type.id} cannot be listed, and some may keep running"
                raise RejectedError("fail", f"{reason}: {running[0].error}")
            for type, each in listed:
                key, uid = key_in(type, each), _uid(each)
                is_new = uid not in decision.seen.uids and not self._is_restored(key)
                if is_new and _is_orphan_of(owner, manifest, type.id, each["metadata"]):
                    found[uid] = LiveObject(type, key, uid)
        return [each._replace(is_remade=True) for each in found.values()]

    def _is_restored(self, key: Key) -> bool:
        planned = self._plan.by_key.get(key)
        return planned is not None and planned.writes


def _release(writer: Writer, decision: Delete) -> list[str]:
    """Remove the finalizers that a restore wrote, if no controller does. Return a warning if so.

    A controller that has written a status may have made something, and must clean that up itself.
    """

    def is_held() -> Manifest | None:
        live = writer.read(decision.type, decision.key)
        is_own = live and _uid(live) == decision.live_uid
        return live if is_own and {*foreign_finalizers(live)} & {*decision.releases} else None

    if poll(lambda: not is_held(), min(_FINALIZING_SECONDS, writer.timeout)):
        return []
    if (live := is_held()) is None or _was_taken_over(decision, live):
        return []
    finalizers = live["metadata"]["finalizers"]
    patch = {
        "finalizers": [name for name in finalizers if name not in decision.releases],
        "resourceVersion": live["metadata"]["resourceVersion"],
    }
    writer.client.patch(decision.type, *decision.key[2:], {"metadata": patch})
    removed = some_of(name for name in finalizers if name in decision.releases)
    return [f"no controller removed {removed}, which the restore had written, so the undo did"]


def _was_taken_over(decision: Delete, live: Manifest) -> bool:
    if is_builtin_group(decision.key.group):  # The rest of its status is Kubernetes' own.
        return bool(dig(live, "status", "loadBalancer", "ingress"))
    # A status may also be the schema's default, or the saved one.
    created = live["metadata"]["creationTimestamp"]
    return any((live.get("status") or {}).values()) and any(
        entry.get("time", "") > created
        or (entry.get("subresource"), entry.get("time")) == ("status", created)
        for entry in live["metadata"].get("managedFields") or ()
        if "f:status" in (entry.get("fieldsV1") or ())
    )


def _labels_of_dependents(owner: LiveObject, manifest: Manifest) -> str:
    """Return a label selector that the owner's dependents match, to keep their list short."""
    if owner.type.id == "services":
        return f"kubernetes.io/service-name={owner.key.name}"
    labels = _selector_of(owner, manifest).get("matchLabels") or {}
    return ",".join(f"{name}={value}" for name, value in labels.items())


def _selector_of(owner: LiveObject, manifest: Manifest) -> Manifest:
    selector = dig(manifest, "spec", "selector") or {}
    if owner.type.id == "replicationcontrollers":
        return {"matchLabels": selector}
    return {} if owner.type.id == "services" else selector


def _is_orphan_of(owner: LiveObject, manifest: Manifest, type_id: str, metadata: Manifest) -> bool:
    """Return whether an object has no other owner, and is named and labelled as the owner's."""
    labels, prefix = metadata.get("labels") or {}, f"{owner.key.name}-"
    if any(each["uid"] != owner.uid for each in metadata.get("ownerReferences") or ()):
        return False
    if not Selector.from_manifest(_selector_of(owner, manifest)).matches(labels):
        return False
    if owner.type.id == "cronjobs.batch":
        return bool(re.fullmatch(rf"{re.escape(prefix)}\d{{8,}}", metadata["name"]))
    if type_id in ("replicasets.apps", "controllerrevisions.apps"):
        hashes = (value for name, value in labels.items() if name.endswith("hash"))
        return any(metadata["name"] == prefix + each for each in hashes)
    # An indexed Job adds the index.
    generated = re.sub(r"\d+-$", "", metadata.get("generateName") or "")
    return metadata.get("generateName") == prefix or generated == prefix


def _may_delete(writer: Writer, object: LiveObject) -> bool:
    try:
        writer.try_out(WriteRequest("delete", object.type, object.key, {}))
    except ApiError as error:
        return error.status != 403
    return True


def _uid(live: Manifest) -> str:
    return str(live["metadata"].get("uid", ""))


def _held(why: str) -> RejectedError:
    return RejectedError("fail", f"it is not deleted, because {why}")
