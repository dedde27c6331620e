"""Planning to fill claims with their saved data, and to keep their workloads off until then."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from msgspec.structs import replace

from kbackup._base.errors import UsageError
from kbackup._base.text import size_text, some_of
from kbackup._kube.disks import why_it_awaits_a_pod
from kbackup._kube.identity import STORAGE_CLASS, Key, is_builtin_group
from kbackup._kube.manifests import Manifest, controller_of, dig, each, key_of, kind_of
from kbackup._kube.pods import claim_stems, stem_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.selectors import Selector
from kbackup._kube.snapshots import SNAPSHOT
from kbackup._model.marks import mark_of
from kbackup._model.volumes import CLAIM, UNFILLED, SavedVolume
from kbackup._restore.plan.select import Request
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision, Fail, Fill, Relations, Resume, following
from kbackup._restore.volume_types import Filling, SavedFiles, VolumePlan
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.volume_data import NO_PROVISIONER, replaced_by_dumps, volumes_to_restore
from kbackup._volumes.users import WORKLOAD_KINDS, Workload, could_mount, workload_for
from kbackup.rules import Phase

_WITHOUT_DATA = "--no-volume-data restores the objects alone."
_NOT_SAVED = "its data was not saved. Restore it from another backup"


class _UnfillableError(Exception):
    """Why a claim cannot get its data."""


def plan_volumes(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Choose the claims to fill, and make what uses them wait."""
    return _VolumePlanner(inputs.request, inputs.engine, inputs.absent_namespaces).plan(decisions)


def why_not_again(run: str) -> str:
    """Return the warning for data that an earlier run has overwritten."""
    return (
        f"{run} has given it its data already, so this rerun leaves it alone. To overwrite it "
        "again, select it with --name"
    )


class _VolumePlanner:
    """Changes the decisions on claims, and on what uses them."""

    def __init__(self, request: Request, engine: RuleEngine, absent: Collection[str]) -> None:
        self._request, self._engine, self._absent = request, engine, absent
        objects = request.objects
        self._options, self._live = engine.inputs.options, engine.inputs.live
        self._saved = volumes_to_restore(objects, self._options)
        lacking = (gap for gap in objects.gaps if gap.claim and self._options.volume_data)
        self._unsaved = {Key.of(CLAIM, str(gap.claim), gap.namespace or "") for gap in lacking}
        self._unsaved -= self._saved.keys() | replaced_by_dumps(objects, self._options)
        self._never_empty = {*self._saved, *(() if self._options.empty_volumes else self._unsaved)}
        """The claims that must not start empty."""
        self._owned = cache(self._read_owned)
        self._saved_users = cache(self._read_saved_users)
        self._live_users = cache(self._read_live_users)
        self._unfilled = cache(self._read_unfilled)
        self._fillings: dict[Key, Filling] = {}

    def plan(self, decided: Decisions) -> PlanChanges:
        changed: dict[Key, Decision] = {}
        for source in self._saved.keys() & decided.keys():
            changed[source] = self._decide(decided[source], self._saved[source])
        for source in self._unsaved & decided.keys():
            changed[source] = self._decide_without_data(decided[source])
        files = self._open_files(changed)
        held = {d.key: source for source, d in changed.items() if self._holds_back(d)}
        followed, used = defaultdict(list), set[Key]()
        for key, source in held.items():
            for user in self._users_and_owners(source):
                followed[user].append(key)
        for source, decision in decided.items():
            needs = decision.relations.needs
            if why := self._why_not_own(decision, decided):
                changed[source] = decision.failed(why, "volume")
            elif decision.writes and (source in followed or needs) and source not in changed:
                claims = [key for key in needs if key.qualified_kind == CLAIM]
                first = [*followed.get(source, ()), *filter(held.__contains__, claims)]
                if why := self._why_not_start(
                    decision, [k for k in claims if k not in held], decided
                ):
                    changed[source] = decision.failed(why, "volume")
                elif first:
                    changed[source] = following(decision, first)
                    used.update(first)
        for key in self._fillings.keys() - used:
            changed[held[key]] = self._warned_if_unused(changed[held[key]])
        volumes = VolumePlan(self._request.objects.name, self._fillings, files)
        return PlanChanges(changed.values(), files.warnings if files else (), volumes=volumes)

    def _warned_if_unused(self, decision: Decision) -> Decision:
        """Warn of a claim that is made from a snapshot only for a Pod, if nothing mounts it."""
        key, filling = decision.key, self._fillings[decision.key]
        if filling.volume.method != "snapshots":  # A mover is the first Pod of any other.
            return decision
        claim = self._to_create(decision) if isinstance(decision, Create) else self._live.get(key)
        why = why_it_awaits_a_pod(claim, class_of(claim, self._engine))
        live = (m for kind in (*WORKLOAD_KINDS, "Pod") for m in self._all_live(kind, key.namespace))
        if not why or could_mount(key.name, live):
            return decision
        self._fillings[key] = dataclasses.replace(filling, is_unused=True)
        return decision.warned(why)

    def _holds_back(self, claim: Decision) -> bool:
        is_missing = isinstance(claim, Fail) and (claim.cause == "volume" or not claim.exists)
        return claim.key in self._fillings or is_missing

    def _decide(self, decision: Decision, volume: SavedVolume) -> Decision:
        is_new, options = isinstance(decision, Create), self._options
        if isinstance(decision, Fail) or not (is_new or decision.live_uid):
            return decision
        claim = (self._to_create(decision) if is_new else self._live.get(decision.key)) or {}
        is_whole = not self._awaits_data(claim, decision.key, volume)
        if is_whole and is_new:  # The new claim is bound to its old disk.
            return decision
        if is_whole and not options.overwrite_volumes:
            warning = "it exists, so its saved DATA is not restored; see --overwrite-volumes"
            return decision.warned(warning)
        if is_whole and (run := self._request.overwritten.get(decision.key)):
            return decision.warned(why_not_again(run))
        try:
            self._check(decision.key, claim, volume, is_whole)
            warnings = self._about_free_volumes(claim) if is_new else []
        except _UnfillableError as error:
            return decision.failed(str(error), "volume")
        filling = Filling(volume, self._workload(volume.key, decision.key))
        # Files are replaced only in a volume that the plan has seen, and so can save first.
        if volume.method == "files" and dig(claim, "status", "phase") == "Bound":
            if options.overwrite_volumes:
                filling = dataclasses.replace(filling, others="replace")
            elif options.rebind_volumes:
                filling = dataclasses.replace(filling, others="keep")
        self._fillings[decision.key] = filling
        return _with_data(decision, filling, is_whole, warnings)

    def _decide_without_data(self, decision: Decision) -> Decision:
        """Hold back a missing claim whose data the backup should have, until the user chooses."""
        if self._options.empty_volumes:
            return decision
        is_copy = decision.key != decision.candidate.entry.key
        # The rules refuse a copy its original's disk, which it names only for lack of saved data.
        if is_copy and isinstance(decision, Fail) and decision.cause == "rule":
            reason = f"{_NOT_SAVED}, or pass --empty-volumes to accept an empty one"
            return decision if decision.exists else decision.failed(reason, "volume")
        if not isinstance(decision, Create):
            return decision
        if self._options.rebind_volumes and dig(self._to_create(decision), "spec", "volumeName"):
            return decision
        return decision.failed(
            f"{_NOT_SAVED}, or pass --rebind-volumes for its old disk, or --empty-volumes to "
            "accept an empty one",
            "volume",
        )

    def _about_free_volumes(self, claim: Manifest) -> list[str]:
        """Warn of a new claim that no provisioner serves. Refuse it if no volume is free for it."""
        spec = claim.get("spec") or {}
        name = spec.get("storageClassName")
        if spec.get("volumeName") or not is_static(claim, self._engine):
            return []
        selector = Selector.from_manifest(spec.get("selector") or {})
        free = [
            volume["metadata"]["name"]
            for volume in self._live.all("PersistentVolume", "")
            if dig(volume, "status", "phase") == "Available"
            and (dig(volume, "spec", "storageClassName") or "") == (name or "")
            and selector.matches(volume["metadata"].get("labels") or {})
        ]
        if not free and self._live.may_list("PersistentVolume", ""):
            raise _UnfillableError(
                "no provisioner makes a volume for it, and none is free. Add a volume, or give it "
                "another class with --map-storage-class"
            )
        among = f" ({some_of(free, 3)})" if free else ""
        return [f"it takes any free volume that fits{among}, and fails if that holds files"]

    def _to_create(self, decision: Decision) -> Manifest | None:
        source = decision.candidate.entry.key
        prepared = self._engine.for_create(source, self._engine.inputs.saved.get(source) or {})
        return prepared.body if isinstance(prepared, Prepared) else None

    def _awaits_data(self, claim: Manifest | None, key: Key, volume: SavedVolume) -> bool:
        """Return whether a claim is made for its data, and that may not have arrived."""
        if volume.method == "files":
            return bool(mark_of(claim, UNFILLED))
        name = volume.source_name(key)
        if dig(claim, "spec", "dataSource", "name") != name:
            return False
        is_bound = dig(claim, "status", "phase") == "Bound"
        return not is_bound or bool(self._live.get(Key.of(SNAPSHOT, name, key.namespace)))

    def _check(self, key: Key, claim: Manifest, volume: SavedVolume, overwrites: bool) -> None:
        if not (volume.complete or self._options.salvage):
            raise _UnfillableError("some of its files were not saved; --salvage restores the rest")
        if volume.method == "snapshots":
            self._check_snapshot(claim, volume, overwrites)
        elif dig(claim, "spec", "volumeMode") == "Block":
            raise _UnfillableError("it is a block device, and cannot take files")
        elif users := could_mount(key.name, self._live_users(key.namespace)):
            raise _UnfillableError(
                f"{some_of(users, 3)} would use it while it is filled; stop that"
            )

    def _check_snapshot(self, claim: Manifest, volume: SavedVolume, overwrites: bool) -> None:
        if overwrites:
            raise _UnfillableError("a snapshot can only make a new claim; delete this one first")
        if not self._live.catalog.named(SNAPSHOT):
            raise _UnfillableError(
                "its data is a snapshot, and the cluster serves no VolumeSnapshots"
            )
        # Another provisioner may ignore the snapshot, and give it an empty volume.
        if dig(class_of(claim, self._engine), "provisioner") != volume.driver:
            raise _UnfillableError(
                f"its snapshot needs a storage class of {volume.driver}; see --map-storage-class"
            )

    def _open_files(self, claims: dict[Key, Decision]) -> SavedFiles | None:
        """Open the saved files, and fail the claims whose files are gone.

        Raise UsageError now if no mover could restore them.
        """
        wanted = {k: f.volume for k, f in self._fillings.items() if f.volume.method == "files"}
        if not wanted:
            return None
        assert self._request.open_files
        try:
            files = self._request.open_files(wanted.values())
        except UsageError as error:
            raise UsageError(f"{error} {_WITHOUT_DATA}") from error
        for key, volume in wanted.items():
            if reason := files.why_gone(volume):
                claims[volume.key] = claims[volume.key].failed(reason, "volume")
                del self._fillings[key]
        return files

    def _why_not_start(
        self, decision: Decision, claims: Iterable[Key], decided: Mapping[Key, Decision]
    ) -> str:
        """Return why a workload would start on an empty or half-filled volume, or "".

        `claims` are those that this plan does not fill.
        """
        if decision.key.qualified_kind not in POD_SPEC_PATHS:
            return ""
        for key in claims:
            if backup := self._unfilled(key.namespace).get(key.name):
                return (
                    f"its claim {key.name} has only part of the data of {backup}. Restore that "
                    "claim with its data, or delete it"
                )
            if key not in decision.relations.requires:
                continue
            source = self._saved_claim_for(key, decision)
            is_restored = source in decided and decided[source].key == key
            if source in self._never_empty and not is_restored and not self._live.get(key):
                return _without_data(key.name, source, source in decided)
        return ""

    def _saved_claim_for(self, claim: Key, workload: Decision) -> Key:
        """Return the saved claim in whose place a workload needs this one."""
        owner, inputs = workload.candidate.entry.key, self._engine.inputs
        source = inputs.renames.source(claim, owner.namespace)
        if source.name == claim.name and owner.name != workload.key.name:
            stem = stem_of(claim.name)
            # The claims of a StatefulSet have its name within theirs.
            for saved, template in claim_stems(inputs.saved.get(owner) or {}).items():
                if stem == f"{template}-{workload.key.name}":
                    return source._replace(name=saved + claim.name.removeprefix(stem))
        return source

    def _why_not_own(self, decision: Decision, decided: Decisions) -> str:
        """Say why a new custom resource would have its operator make an empty claim."""
        owner = decision.candidate.entry.key
        if not (self._never_empty and isinstance(decision, Create)) or is_builtin_group(
            owner.group
        ):
            return ""
        renames, is_renamed = self._engine.inputs.renames, owner.name != decision.key.name
        for source in self._owned(owner.namespace).get(owner, ()):
            key = decided[source].key if source in decided else renames.target(source)
            if is_renamed and key.name == source.name:
                return (
                    f"under another name, it would not use {source.name} and its saved data. Give "
                    "that claim the name that it expects with --rename, or pass --no-volume-data"
                )
            if source not in decided and not self._live.get(key):
                return _without_data(source.name, source, is_selected=False)
        return ""

    def _read_owned(self, namespace: str) -> dict[Key, list[Key]]:
        """Map each user and owner to its claims with data, in one namespace or for "" in all."""
        owned = defaultdict(list)
        for claim in sorted(key for key in self._never_empty if namespace in ("", key.namespace)):
            for owner in self._users_and_owners(claim):
                owned[owner].append(claim)
        return owned

    def _workload(self, source: Key, target: Key) -> Workload:
        """Return the workload that will mount the claim, as it is going to be created."""
        for manifest in self._users_of(source):
            key = key_of(manifest)
            prepared = self._engine.for_create(key, self._engine.inputs.saved.get(key) or {})
            found = isinstance(prepared, Prepared) and workload_for(target.name, prepared.body)
            if workload := found or workload_for(source.name, manifest):
                return workload
        live = (m for kind in WORKLOAD_KINDS for m in self._all_live(kind, target.namespace))
        return next(filter(None, (workload_for(target.name, item) for item in live)), Workload())

    def _users_of(self, claim: Key) -> list[Manifest]:
        return [m for m in self._saved_users(claim.namespace) if workload_for(claim.name, m)]

    def _users_and_owners(self, claim: Key) -> set[Key]:
        """Return the saved workloads that mount a claim, and the owners that would remake them."""
        inputs, found = self._engine.inputs, set[Key]()
        waiting = [claim, *map(key_of, self._users_of(claim))]
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                owners = each(inputs.saved.get(key), "metadata", "ownerReferences")
                waiting += (inputs.key(kind_of(o), o["name"], key.namespace) for o in owners)
        return found - {claim}

    def _read_saved_users(self, namespace: str) -> list[Manifest]:
        saved = self._engine.inputs.saved
        pods = sorted(saved.all("Pod", namespace), key=lambda pod: bool(controller_of(pod)))
        return [*(m for kind in WORKLOAD_KINDS for m in saved.all(kind, namespace)), *pods]

    def _read_live_users(self, namespace: str) -> list[Manifest]:
        kinds = ("Pod", "CronJob.batch")
        return [found for kind in kinds for found in self._all_live(kind, namespace)]

    def _all_live(self, kind: str, namespace: str) -> list[Manifest]:
        return [] if namespace in self._absent else self._live.all(kind, namespace)

    def _read_unfilled(self, namespace: str) -> dict[str, str | None]:
        claims = self._all_live(CLAIM, namespace)
        staying = (claim for claim in claims if not claim["metadata"].get("deletionTimestamp"))
        return {claim["metadata"]["name"]: mark_of(claim, UNFILLED) for claim in staying}


def class_of(claim: Manifest | None, engine: RuleEngine) -> Manifest | None:
    """Return a claim's StorageClass as the target has it, or else as it was saved."""
    key = Key.of(STORAGE_CLASS, dig(claim, "spec", "storageClassName") or "")
    return engine.inputs.live.get(key) or engine.inputs.saved.get(key)


def is_static(claim: Manifest, engine: RuleEngine) -> bool:
    """Return whether no provisioner serves a claim, so that it takes a volume that exists."""
    spec = claim.get("spec") or {}
    name, found = spec.get("storageClassName"), class_of(claim, engine)
    return bool(name == "" or spec.get("selector") or dig(found, "provisioner") == NO_PROVISIONER)


def _without_data(name: str, saved: Key, is_selected: bool) -> str:
    """Say that a workload would make an empty claim, and how to give that its data."""
    if name != saved.name:
        advice = f"Pass --rename pvc/{saved.name}:{name}"
        advice += "" if is_selected else " and select that claim"
    else:
        advice = "Let that claim keep its name" if is_selected else "Select that claim too"
    return f"it would make {name} anew, without its saved data. {advice}, or pass --no-volume-data"


def _with_data(decision: Decision, filling: Filling, is_whole: bool, more: list[str]) -> Decision:
    volume = filling.volume
    what = f"filled with {size_text(volume.size)} of files"
    note = f"it is {what if volume.method == 'files' else 'made from its snapshot'}"
    warnings = (*decision.warnings, *more, *_warnings(volume, filling.overwrites))
    if not decision.writes:
        return Fill(
            candidate=decision.candidate,
            reason=note if is_whole else f"an earlier restore began it; {note}",
            warnings=warnings,
            relations=Relations(Phase.ASSIGNED_ADDRESSES),
            live_uid=decision.live_uid,
            live_owners=decision.live_owners,
        )
    relations = decision.relations
    if not isinstance(decision, Create | Resume):
        relations = replace(relations, phase=Phase.ASSIGNED_ADDRESSES)
    reason = f"{decision.reason}; {note}"
    return replace(decision, reason=reason, warnings=warnings, relations=relations)


def _warnings(volume: SavedVolume, overwrites: bool) -> Iterator[str]:
    if overwrites:
        yield "its present files are saved in the safety backup, and then REPLACED"
    if overwrites and volume.excluded_paths:
        yield f"the backup left out {some_of(volume.excluded_paths)}, so those files are removed"
    if not volume.complete:
        yield "some of its files were not saved, and are missing"
