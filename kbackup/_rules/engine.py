"""Running one object through the rules and the user's transforms."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import structs

from kbackup._kube.controllers import held_revision, keeps_data_in_status, partition_of
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest, clone, controller_of, dig, key_of, kind_of
from kbackup._kube.uids import may_hold_uids
from kbackup._model.objects import ObjectSet
from kbackup._model.restore_options import RestoreOptions
from kbackup._rules.builtin.cluster_made import fleeting_owner
from kbackup._rules.builtin.workloads import describe_lost_hold
from kbackup._rules.comparison import Comparison, is_same_as_stored
from kbackup._rules.context import Context, Effects, Rejection, RuleInputs, Verdict
from kbackup._rules.crashes import TransformError
from kbackup._rules.exported import Exported, as_exported
from kbackup._rules.infrastructure import Infrastructure
from kbackup._rules.lookups import FixedLookup, SavedLookup
from kbackup._rules.metadata import pending_for, unmark, without_server_fields
from kbackup._rules.partition import holds_older_template, two_steps, with_older_template
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.renames import Renames
from kbackup._rules.uids import follow_uids
from kbackup.rules import Side, Stage

BoundTransform = Callable[[Manifest, Key], Manifest | None]
"""A transform that takes the mapped manifest and the object's key in the backup."""


class Prepared(NamedTuple):
    """A saved object, split into the body to send and what is put back afterwards."""

    source: Key
    key: Key
    body: Manifest
    effects: Effects
    uid: str
    pending_mark: str
    """What marks the live object while its restore is unfinished."""
    generation: int | None
    owners: list[Manifest]
    managed_fields: list[Manifest]
    status: Manifest | None
    status_asked_for: bool
    uncleaned: Manifest | None
    """The manifest before cleaning, for a comparison. None if the live object equals it anyway."""
    first_spec: Manifest | None = None
    """The fields with which a StatefulSet is created, if its partition holds Pods at older ones."""


class RuleEngine:
    """Runs the rules for a create, a comparison or an export. It may modify what it is given."""

    def __init__(
        self, inputs: RuleInputs, registry: RuleRegistry, transforms: Sequence[BoundTransform] = ()
    ) -> None:
        self.inputs = inputs
        self._registry, self.transforms = registry, transforms
        self._one_transform_at_a_time = threading.Lock()

    @classmethod
    def without_target(cls, saved: ObjectSet, registry: RuleRegistry | None = None) -> "RuleEngine":
        """Make an engine for diff and export, which restore into no cluster."""
        renames = Renames({}, {}, saved.catalog)
        inputs = RuleInputs(
            SavedLookup(saved), FixedLookup(), RestoreOptions(), renames, has_target=False
        )
        return cls(inputs, registry or RuleRegistry.installed())

    def with_inputs(self, **changes: Any) -> "RuleEngine":
        return RuleEngine(replace(self.inputs, **changes), self._registry, self.transforms)

    def plain(self) -> "RuleEngine":
        """Return this engine with no mapping, option or transform."""
        renames = Renames({}, {}, self.inputs.saved.catalog)
        inputs = replace(
            self.inputs,
            options=RestoreOptions(),
            renames=renames,
            selected=None,
            status_kinds=frozenset(),
            uids=None,
        )
        return RuleEngine(inputs, self._registry)

    def for_create(
        self, source: Key, manifest: Manifest, existing: Manifest | None = None
    ) -> Prepared | Rejection:
        """Make a saved object fit to be created. `existing` is one that the create replaces."""
        older = with_older_template(manifest, self.inputs)
        prepared = self._prepare(manifest, self._context(source, existing, False))
        if older is None or isinstance(prepared, Rejection):
            return prepared
        if not partition_of(prepared.body) or dig(prepared.body, "spec", "replicas") == 0:
            return prepared
        if isinstance(older, Rejection):
            return older
        return self._in_two_steps(prepared, older, existing)

    def _in_two_steps(
        self, prepared: Prepared, older: Manifest, existing: Manifest | None
    ) -> Prepared | Rejection:
        """Add a StatefulSet's older template, which gets the same rules and transforms."""
        held = held_revision(older)
        first = self._prepare(older, self._context(prepared.source, existing, False))
        if isinstance(first, Rejection):
            return first
        if (steps := two_steps(prepared.body, first.body, self.inputs)) is None:
            return prepared
        effects = structs.replace(
            prepared.effects,
            needs=tuple(dict.fromkeys((*prepared.effects.needs, *first.effects.needs))),
            patches_afterwards=(steps.patch, *prepared.effects.patches_afterwards),
        )
        begun = existing if existing and pending_for(existing) == prepared.pending_mark else None
        if (
            held
            and begun
            and not holds_older_template(begun, first.body, prepared.body, self.inputs)
        ):
            effects = structs.replace(
                effects, warnings=(*effects.warnings, describe_lost_hold(held.name))
            )
        else:
            effects = structs.replace(effects, notes=(*effects.notes, steps.note))
        return prepared._replace(effects=effects, first_spec=steps.first_spec)

    def status_is_data(self, key: Key) -> bool:
        """Return whether an object's status is a part of its contents, like any other field."""
        if is_builtin_group(key.group) or key.qualified_kind in self.inputs.status_kinds:
            return False
        catalogs = self.inputs.saved.catalog, self.inputs.live.catalog
        types = [type for each in catalogs if (type := each.by_kind(key.group, key.kind))]
        return any(map(keeps_data_in_status, types)) and not any(t.has_status for t in types)

    def for_compare(self, source: Key, manifest: Manifest, live: Manifest) -> Prepared | Rejection:
        """Make a saved object fit to be compared with the live one."""
        return self._prepare(manifest, self._context(source, live, True))

    def for_export(self, source: Key, manifest: Manifest) -> Exported | Rejection:
        """Return the saved object without what the rules remove."""
        prepared = self._prepare(clone(manifest), self._context(source, None, False))
        if isinstance(prepared, Rejection):
            return prepared
        if prepared.effects.left_to_controller:
            return Rejection("skip", "its controller makes it")
        restores_status = bool(prepared.effects.wants_status and prepared.status)
        restores_status |= "status" in prepared.body
        return as_exported(source, manifest, prepared.body, restores_status)

    def compare_with_live(self, prepared: Prepared, live: Manifest) -> Comparison | Rejection:
        """Compare the live object, before, with the result of `for_compare`, after."""
        cleaned = self.cleaned(prepared.source, live, prepared.uncleaned or live, existing=live)
        if isinstance(cleaned, Rejection):
            return cleaned
        return Comparison.of(cleaned, prepared.body, "live", prepared.uid)

    def compare(self, key: Key, first: Manifest, second: Manifest) -> Comparison | Rejection:
        """Compare two stored versions of an object."""
        before, after = self.cleaned(key, first, second), self.cleaned(key, second, first)
        if isinstance(before, Rejection):
            return before
        if isinstance(after, Rejection):
            return after
        return Comparison.of(before, after, *(m["metadata"].get("uid") for m in (first, second)))

    def is_left_to_the_cluster(
        self, source: Key, manifest: Manifest, in_doubt: bool = False
    ) -> bool:
        """Return whether the cluster or a controller makes the object.

        If a rule fails, return `in_doubt`.
        """
        context = self._context(source, None, True, "stored")
        try:
            self._select(manifest, context)
        except Verdict as verdict:
            return verdict.rejection.action == "skip" or in_doubt
        return context.effects().left_to_controller

    def takes_infrastructure(self, source: Key) -> bool:
        """Return whether a saved object is restored even if it is infrastructure."""
        inputs = self.inputs
        if not inputs.is_another_cluster or inputs.options.with_infrastructure:
            return True
        return inputs.selected is not None and inputs.selected.names(source)

    def is_infrastructure(self, live: Manifest) -> bool:
        """Return whether a live object belongs to the target itself."""
        return bool(self._marked(live) or self._of_target.what_is(live))

    @cached_property
    def _of_backup(self) -> Infrastructure:
        return Infrastructure(self.inputs.saved, self._marked)

    @cached_property
    def _of_target(self) -> Infrastructure:
        return Infrastructure(self.inputs.live, self._marked)

    def _marked(self, manifest: Manifest) -> str:
        """Return why a rule pack takes an object for infrastructure, if one does."""
        context = self._context(key_of(manifest), None, True, "stored")
        with contextlib.suppress(Verdict):
            self._run("select", manifest, context)
        context.drop_effects()
        return context.infrastructure

    def _select(self, manifest: Manifest, context: Context) -> None:
        """Run the select stage, and skip what would come back without its owner."""
        self._run("select", manifest, context)
        if not manifest["metadata"].get("ownerReferences"):
            return
        if owner := fleeting_owner(manifest, context):
            reason = f"it belongs to a {owner} that is not restored"
            raise Verdict("skip", reason, "with its node or Pod")
        selected, controller = self.inputs.selected, controller_of(manifest)
        if selected and controller and context.is_left_to_controller:
            key = Key.of(kind_of(controller), controller["name"], context.source.namespace)
            if selected.excludes(key):
                raise Verdict("skip", f"its {key.kind} is excluded")

    def _leave_infrastructure_behind(self, manifest: Manifest, context: Context) -> None:
        if self.takes_infrastructure(context.source):
            return
        if context.infrastructure:
            reason = f"it belongs to the old cluster ({context.infrastructure})"
        elif what := self._of_backup.what_is(manifest):
            reason = f"it belongs to the old cluster, as {what}"
        else:
            return
        raise Verdict("skip", reason, "infrastructure")

    def _context(
        self, source: Key, existing: Manifest | None, comparing: bool, side: Side = "saved"
    ) -> Context:
        return Context(self.inputs, source, existing, comparing, side, rewrite=self._rewritten)

    def _rewrite(self, manifest: Manifest, context: Context) -> Manifest:
        """Run the select and rewrite stages, and the transforms."""
        try:
            self._select(manifest, context)
        except Verdict as verdict:
            if verdict.rejection.action == "fail":
                self._leave_infrastructure_behind(manifest, context)
            raise
        self._leave_infrastructure_behind(manifest, context)
        manifest["metadata"]["name"] = context.target.name
        if context.target.namespace:
            manifest["metadata"]["namespace"] = context.target.namespace
        self._run("rewrite", manifest, context)
        if self.transforms:
            manifest = self._transformed(manifest, context)
        context.target = key_of(manifest)
        return manifest

    def _rewritten(self, source: Key) -> Manifest | None:
        """Return a saved object as it is to be, or None if it is not restored for itself."""
        manifest, context = self.inputs.saved.get(source), self._context(source, None, False)
        if manifest is None or manifest["metadata"].get("deletionTimestamp"):
            return None
        try:
            manifest = self._rewrite(manifest, context)
        except Verdict:
            return None
        return None if context.effects().left_to_controller else manifest

    def _prepare(self, manifest: Manifest, context: Context) -> Prepared | Rejection:
        metadata = manifest["metadata"]
        if metadata.get("deletionTimestamp"):
            return Rejection("skip", "it was being deleted when it was saved")
        unmark(manifest)
        status_is_data = self.status_is_data(context.source)
        try:
            manifest = self._rewrite(manifest, context)
            if self.inputs.uids and may_hold_uids(context.source):
                follow_uids(manifest, context, self.inputs)
            uncleaned, live = None, context.counterpart
            if live is not None and not is_same_as_stored(manifest, live, status_is_data):
                uncleaned = clone(manifest)
            whole_status = manifest.get("status")
            self._run("clean", manifest, context)
        except Verdict as verdict:
            return verdict.rejection
        metadata = manifest["metadata"]
        kinds = self.inputs.status_kinds
        status_asked_for = bool(kinds) and context.source.qualified_kind in kinds
        status = whole_status if status_asked_for else manifest.get("status")
        effects = context.effects()
        return Prepared(
            context.source,
            context.target,
            without_server_fields(manifest, status_is_data),
            effects,
            metadata.get("uid") or "",
            self.inputs.mark_prefix + (metadata.get("uid") or ""),
            metadata.get("generation"),
            [] if effects.unowned else metadata.get("ownerReferences") or [],
            metadata.get("managedFields") or [],
            None if status_is_data else status,
            status_asked_for,
            uncleaned,
        )

    def cleaned(
        self,
        source: Key,
        manifest: Manifest,
        counterpart: Manifest,
        existing: Manifest | None = None,
    ) -> Manifest | Rejection:
        """Return a copy of one side of a comparison, without what does not count."""
        side: Side = "stored"
        # A live object that is exactly as saved is cleaned as the saved one.
        if existing is not None:
            side = "saved" if counterpart is existing else "live"
        manifest, context = clone(manifest), self._context(source, existing, True, side)
        context.counterpart = counterpart
        try:
            self._run("clean", manifest, context)
        except Verdict as verdict:
            if verdict.rejection.action == "fail":
                return verdict.rejection
        finally:
            context.drop_effects()
        return without_server_fields(manifest, self.status_is_data(source))

    def _run(self, stage: Stage, manifest: Manifest, context: Context) -> None:
        source = context.source
        context.run_rules(self._registry.rules_for(source.group, source.kind, stage), manifest)

    def _transformed(self, manifest: Manifest, context: Context) -> Manifest:
        try:
            with self._one_transform_at_a_time:
                for transform in self.transforms:
                    result = transform(manifest, context.source)
                    manifest = manifest if result is None else result
                    if not isinstance(manifest, dict):
                        returned = type(result).__name__
                        raise TransformError(f"it returned {returned}, not a dict or None")
            return _checked_result(manifest, context.source)
        except Exception as error:
            cause = context.describe(error)
        # Outside the `except`, so that the Verdict is not chained to the crash.
        raise Verdict("fail", f"a transform failed ({cause})")


def _checked_result(manifest: Manifest, source: Key) -> Manifest:
    """Return a copy of the transforms' result, or raise if it is not the same kind of object."""
    try:
        manifest = clone(manifest)
    except TypeError as error:  # It names the type, not the value.
        raise TransformError(f"its result is not JSON: {error}") from None
    try:
        key = key_of(manifest)
    except (KeyError, TypeError, AttributeError):
        raise TransformError("its result lacks apiVersion, kind or metadata.name") from None
    if key[:2] != source[:2] or not all(isinstance(part, str) for part in key):
        raise TransformError("it changed the kind, or spoilt the name")
    return manifest
