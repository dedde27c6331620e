"""Merging each object with its live version, and deleting those that the changes added."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kbackup._base.text import counted, some_of
from kbackup._kube.controllers import is_default_account
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import Manifest, clone, controller_of, decode, dig
from kbackup._kube.references import REFERRING_KINDS, references
from kbackup._model.results import Conflict, Problem, identify
from kbackup._restore.plan.live import read_live
from kbackup._restore.plan.steps.in_use import held_back
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.survey import HOLD_DATA, HOLD_OBJECTS
from kbackup._restore.types import (
    CHANGED_SINCE_PLAN,
    Candidate,
    Create,
    Decision,
    Delete,
    Fail,
    Skip,
    Unchanged,
    Unreadable,
    Update,
    live_candidate,
)
from kbackup._revert.incident import Incident, unless_going
from kbackup._rules.fingerprint import Fingerprinter
from kbackup.rules import RestoreContext

_CHANGED_AGAIN = "it was changed again since, and is left alone"


class _Merged(NamedTuple):
    """An object as it is wanted, given the live version with this fingerprint."""

    wanted: Manifest | None
    live: str
    conflicts: list[Conflict]


class Merger:
    """The rule and the step that turn a restore into a revert."""

    def __init__(self, incident: Incident, show_secrets: bool) -> None:
        self._incident, self._show_secrets = incident, show_secrets
        self._fingerprint = Fingerprinter()
        self._compared: dict[Key, _Merged] = {}
        self._created: dict[Key, Manifest | None] = {}
        self._changed_since: set[Key] = set()
        self._is_planned = False

    def keep_later_changes(self, manifest: Manifest, restore: RestoreContext) -> None:
        """Give an object the changes that its live version has gained since it was last recorded.

        The first answer stands, so the write is the one that the plan showed, or fails.
        """
        if restore.side != "saved":
            return
        key, live = restore.source, restore.existing
        is_settled = key in self._compared or (self._is_planned and key in self._created)
        if live and not is_settled:
            self._compared[key] = self._merged(key, live)
        if merged := self._compared.get(key):
            if live and self._fingerprint(key, live) != merged.live:
                self._changed_since.add(key)
        elif key not in self._created:
            self._created[key] = self._unless_deleted(manifest, restore)
        if not (wanted := self._wanted(key)):
            gone = "another change has deleted it"
            (restore.fail if key.qualified_kind == NAMESPACE else restore.skip)(gone)
        manifest.clear()
        manifest.update(clone(wanted or {}))

    def _wanted(self, key: Key) -> Manifest | None:
        return self._compared[key].wanted if key in self._compared else self._created.get(key)

    def _merged(self, key: Key, live: Manifest) -> _Merged:
        if key not in self._incident.rebases:  # It only came along.
            return _Merged(clone(live), self._fingerprint(key, live), [])
        rebase = self._incident.rebases[key].up_to(clone(live))
        conflicts = rebase.conflicts(self._show_secrets)
        return _Merged(rebase.wanted, self._fingerprint(key, live), conflicts)

    def _unless_deleted(self, manifest: Manifest, restore: RestoreContext) -> Manifest | None:
        """Return what to create, or None if a change that is not reverted has deleted it."""
        key = restore.source
        rebase = self._incident.rebases.get(key)
        if rebase and rebase.actual is None:
            return rebase.wanted
        if not restore.may_read(key.qualified_kind, key.name):
            if rebase:
                restore.fail("it cannot be read, so its later changes are not known")
            return clone(manifest)
        live = unless_going(restore.live(key.qualified_kind, key.name))
        return rebase.up_to(live).wanted if rebase else live

    def finish(self, decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
        """Name the conflicts, and add the deletions."""
        changed: list[Decision] = []
        conflicts: list[Conflict] = []
        self._is_planned = True
        for source, decision in decisions.items():
            merged = self._compared.get(source) if decision.exists else None
            conflicts += merged.conflicts if merged else ()
            changed.append(self._explained(decision, merged))
        left = list(self._incident.not_reverted)
        for outcome in _Deletions(self._incident, inputs, self._show_secrets).find():
            if isinstance(outcome, Conflict):
                conflicts.append(outcome)
            elif isinstance(outcome, Problem):
                left.append(outcome)
            else:
                changed.append(outcome)
        return PlanChanges(changed, conflicts=conflicts, not_reverted=left)

    def _explained(self, decision: Decision, merged: _Merged | None) -> Decision:
        key, found = decision.key, len(merged.conflicts) if merged else 0
        if decision.writes and key in self._changed_since:
            return decision.failed(CHANGED_SINCE_PLAN, "changed")
        if isinstance(decision, Unchanged) and found:
            return replace(decision.skipped(_CHANGED_AGAIN), differs=True)
        if isinstance(decision, Unchanged):
            return replace(decision, reason="it is as it would be without the changes")
        if isinstance(decision, Create | Update) and (wanted := self._wanted(key)):
            decision = replace(decision, leaves=self._fingerprint(key, wanted))
        return decision.warned(f"it keeps {counted(found, 'later change')}") if found else decision


class _Deletions:
    """Decides on the objects that the changes added, by the rules of `--prune`."""

    def __init__(self, incident: Incident, inputs: PlanInputs, show_secrets: bool) -> None:
        self._incident, self._inputs, self._show_secrets = incident, inputs, show_secrets
        self._fingerprint = Fingerprinter()
        rebases = (incident.rebases[key] for key in sorted(incident.selected))
        self._added = {each.key: each for each in rebases if each.wanted is None and each.actual}
        self._uids = {dig(each.actual, "metadata", "uid") for each in self._added.values()}

    def find(self) -> Iterator[Decision | Conflict | Problem]:
        request = self._inputs.request
        entries = (self._incident.entries[key] for key in self._added)
        candidates = [
            live_candidate(entry.type, entry.key, entry)
            for entry in entries
            if request.picked is None or entry.key in request.picked
            if all(selection.owns(entry) for selection in request.selections[1:])
        ]
        for pairs in read_live(self._inputs.client, candidates, ()):
            for candidate, raw in pairs:
                if isinstance(raw, Unreadable):
                    reason = f"it cannot be read ({raw.reason})"
                    yield Fail(candidate=candidate, reason=reason, cause="changed")
                elif live := unless_going(decode(raw) if raw else None):
                    yield from self._decide(candidate, live)

    def _decide(
        self, candidate: Candidate, live: Manifest
    ) -> Iterator[Decision | Conflict | Problem]:
        key, uid = candidate.key, live["metadata"].get("uid", "")
        controller = controller_of(live)
        if is_default_account(key) or (controller and controller["uid"] in self._uids):
            return  # It goes with its Namespace or its controller.
        rebase = self._added[key].up_to(live)
        if why := self._why_it_stays(candidate, live):
            yield Problem(**identify(key), reason=f"it was added, but {why}")
        elif rebase.wanted:
            yield Skip(candidate=candidate, reason=_CHANGED_AGAIN, live_uid=uid, differs=True)
            yield from rebase.conflicts(self._show_secrets)
        else:
            deletion = Delete(
                candidate=candidate,
                reason="the changes added it",
                live_uid=uid,
                fingerprint=self._fingerprint(key, live),
            )
            users = self._users.get(key)
            yield held_back(deletion, f"{some_of(users, 3)} still uses it") if users else deletion

    def _why_it_stays(self, candidate: Candidate, live: Manifest) -> str:
        type = candidate.type
        if live["metadata"].get("uid") not in self._uids:
            return "someone has deleted it and made it again since"
        if controller := controller_of(live):
            return f"{controller['kind']} {controller['name']} controls it"
        if self._inputs.engine.is_infrastructure(live):
            return "it is a part of the cluster's infrastructure, which is never deleted"
        is_guarded = type.qualified_kind in (*HOLD_DATA, *HOLD_OBJECTS)
        if is_guarded and type.id not in self._inputs.request.named_kinds:
            return f"it is deleted only with --kind {type.id}"
        return ""

    @cached_property
    def _users(self) -> dict[Key, list[Key]]:
        """The reverted objects that a later change has made refer to each object."""
        users: dict[Key, list[Key]] = {}
        live = self._inputs.engine.inputs.live
        for key, rebase in self._incident.rebases.items():
            if key.qualified_kind not in REFERRING_KINDS or key not in self._incident.selected:
                continue
            now = live.get(key) if rebase.actual else None
            earlier = _referred_to(key, rebase.first)
            for target in _referred_to(key, rebase.up_to(unless_going(now)).wanted) - earlier:
                users.setdefault(target, []).append(key)
        return users


def _referred_to(key: Key, manifest: Manifest | None) -> set[Key]:
    return {each.target for each in references(key.qualified_kind, manifest)} if manifest else set()
