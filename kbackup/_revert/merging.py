"""Merging each object with its live version, and deleting those that the changes added."""

from collections.abc import Iterator
from functools import cached_property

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
    Candidate,
    Decision,
    Delete,
    Fail,
    Skip,
    Unchanged,
    Unreadable,
    live_candidate,
)
from kbackup._revert.incident import Incident, unless_going
from kbackup._rules.fingerprint import Fingerprinter
from kbackup.rules import RestoreContext

_CHANGED_AGAIN = "it was changed again since, and is left alone"


class Merger:
    """The rule and the step that turn a restore into a revert."""

    def __init__(self, incident: Incident, show_secrets: bool) -> None:
        self._incident, self._show_secrets = incident, show_secrets
        self._conflicts: dict[Key, list[Conflict]] = {}

    def keep_later_changes(self, manifest: Manifest, restore: RestoreContext) -> None:
        """Give an object the changes that its live version has gained since it was last recorded.

        As a rule it runs again for the write, so a later change cannot be overwritten unseen.
        """
        key = restore.source
        if restore.side != "saved":
            return
        rebase, live = self._incident.rebases.get(key), restore.existing
        if live is None and (rebase is None or rebase.actual is not None):
            if not restore.may_read(key.qualified_kind, key.name):
                if rebase:
                    restore.fail("it cannot be read, so its later changes are not known")
                return
            live = unless_going(restore.live(key.qualified_kind, key.name))
        wanted = live
        if rebase:
            rebase = rebase.up_to(live)
            wanted = rebase.wanted
            if restore.comparing:
                self._conflicts[key] = rebase.conflicts(self._show_secrets)
        if wanted is None:
            gone = "another change has deleted it"
            (restore.fail if key.qualified_kind == NAMESPACE else restore.skip)(gone)
        assert wanted
        manifest.clear()
        manifest.update(clone(wanted))

    def finish(self, decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
        """Name the conflicts, and add the deletions."""
        changed: list[Decision] = []
        conflicts: list[Conflict] = []
        for source, decision in decisions.items():
            found = self._conflicts.get(source, []) if decision.exists else []
            conflicts += found
            if found and isinstance(decision, Unchanged):
                changed.append(replace(decision.skipped(_CHANGED_AGAIN), differs=True))
            elif found:
                changed.append(decision.warned(f"it keeps {counted(len(found), 'later change')}"))
            elif isinstance(decision, Unchanged):
                changed.append(replace(decision, reason="it is as it would be without the changes"))
        left = list(self._incident.not_reverted)
        for outcome in _Deletions(self._incident, inputs, self._show_secrets).find():
            if isinstance(outcome, Conflict):
                conflicts.append(outcome)
            elif isinstance(outcome, Problem):
                left.append(outcome)
            else:
                changed.append(outcome)
        return PlanChanges(changed, conflicts=conflicts, not_reverted=left)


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
