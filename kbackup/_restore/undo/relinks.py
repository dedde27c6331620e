"""Planning to release the dependents that an interrupted replace left with a note."""

import json
from collections.abc import Collection, Iterator, Mapping

from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, controller_of, dig
from kbackup._model.marks import hidden_marks, managers_with, mark_of
from kbackup._restore.apply.dependents import Dependents, note_for
from kbackup._restore.apply.writer import key_in
from kbackup._restore.types import Create, Decision, Patch, Relations, live_candidate
from kbackup._rules.engine import RuleEngine
from kbackup.rules import Phase

_REASON = "an interrupted replace left a note on it, and it is linked to its owner again"


def relinks(
    owners: Collection[Key], decisions: Mapping[Key, Decision], client: Client, engine: RuleEngine
) -> Iterator[Patch]:
    """Yield a patch that relinks each noted dependent of these owners.

    An owner that is created again relinks its dependents itself.
    """
    live = engine.inputs.live
    dependents = Dependents(client, live.catalog)
    for owner in owners:
        for type, found in dependents.awaiting(owner):
            key, uid = key_in(type, found), dig(live.get(owner), "metadata", "uid")
            planned = decisions.get(key)
            is_written = planned and planned.writes
            if uid and not is_written and not isinstance(decisions.get(owner), Create):
                yield Patch(
                    candidate=live_candidate(type, key),
                    reason=_REASON,
                    live_uid=found["metadata"]["uid"],
                    relations=Relations(Phase.DEFINITIONS),  # Before its owner is replaced.
                    operations=tuple(_operations(found, note_for(owner), uid)),
                )


def _operations(found: Manifest, note: str, owner_uid: str) -> Iterator[Manifest]:
    metadata = found["metadata"]
    noted_on, reference = json.loads(mark_of(found, note) or "")
    yield {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]}
    if (marks := hidden_marks(found)).pop(note, None):
        metadata["managedFields"] = managers = managers_with(found, marks)
        yield {"op": "add", "path": "/metadata/managedFields", "value": managers or [{}]}
    else:
        yield {"op": "remove", "path": "/metadata/annotations/" + note.replace("/", "~1")}
    present = metadata.get("ownerReferences") or []
    has_it = any(each["uid"] == owner_uid for each in present)
    has_rival = reference.get("controller") and controller_of(found)
    if noted_on == metadata["uid"] and not (has_it or has_rival):
        metadata["ownerReferences"] = owners = [*present, reference | {"uid": owner_uid}]
        yield {"op": "add", "path": "/metadata/ownerReferences", "value": owners}
