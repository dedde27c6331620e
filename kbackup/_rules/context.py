"""The RestoreContext that rules get, which records what they decide."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, NoReturn, ParamSpec, Protocol, TypeVar

from msgspec import Struct

from kbackup._base.errors import Error
from kbackup._kube.conversion.steps import as_served
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.redaction import is_secret
from kbackup._model.restore_options import RestoreOptions
from kbackup._rules.crashes import describe_crash, frames_of, is_own_frame
from kbackup._rules.lookups import Lookup, TargetLookup
from kbackup._rules.registry import BoundRule
from kbackup._rules.renames import Renames
from kbackup._rules.uid_ledger import NewUid, UidLedger
from kbackup.rules import Phase, Refusal, Side

P = ParamSpec("P")
R = TypeVar("R")

_todays_types = cache(builtin_catalog)


class Selected(Protocol):
    """What a restore's filters make of saved objects."""

    @property
    def namespaces(self) -> set[str]: ...
    def is_asked_for(self, source: Key) -> bool: ...
    def includes(self, source: Key) -> bool: ...
    def excludes(self, source: Key) -> bool: ...
    def names(self, source: Key) -> bool: ...


@dataclass(frozen=True)
class RuleInputs:
    """Everything that rules can see, beside their own object."""

    saved: Lookup
    live: TargetLookup
    options: RestoreOptions
    renames: Renames
    selected: Selected | None = None
    """The restore's selection. None selects everything."""
    status_kinds: frozenset[str] = frozenset()
    """The kinds whose status the user wants back."""
    asked_about_selection: set[Key] = field(default_factory=set)
    """Rules add the objects whose result would differ under other filters."""
    mark_prefix: str = ""
    """A prefix that sets this run's pending marks apart from a restore's of the same objects."""
    uids: UidLedger | None = None
    """Where a plan notes UIDs. Without it, references keep the UIDs that they were saved with."""
    is_another_cluster: bool = False
    has_target: bool = True
    """False for a diff and an export."""

    def key(self, kind: str, name: str, namespace: str) -> Key:
        """Return the key of an object, without the namespace if its kind has none."""
        type = self.saved.catalog.named(kind) or self.live.catalog.named(kind)
        if type and not type.namespaced:
            return Key.of(kind, name)
        return Key.of(kind, name, namespace)


LeftBehind = Literal["infrastructure", "with its node or Pod"]
"""Why an object stays with the old cluster. What it alone owns then stays too."""


class Rejection(NamedTuple):
    """Why an object goes no further."""

    action: Literal["skip", "fail"]
    reason: str
    left_behind: LeftBehind | None = None


class RejectedError(Exception):
    """Ends the work on one object while a plan is applied."""

    def __init__(self, action: Literal["skip", "fail"], reason: str) -> None:
        super().__init__(reason)
        self.rejection = Rejection(action, reason)


class Verdict(BaseException):
    """Ends the rules for one object. A rule's own `except Exception` does not catch it."""

    def __init__(
        self, action: Literal["skip", "fail"], reason: str, left_behind: LeftBehind | None = None
    ) -> None:
        super().__init__(reason)
        self.rejection = Rejection(action, reason, left_behind)


class Effects(Struct, frozen=True):
    """What the rules asked for, beside their changes to the manifest."""

    phase: Phase = Phase.CONFIGURATION
    needs: tuple[Key, ...] = ()
    requires: tuple[Key, ...] = ()
    """The needed objects without which this one fails."""
    follows: tuple[Key, ...] = ()
    """The needed objects whose writes must not fail, even if they exist."""
    uid_fields: tuple[tuple[Key, tuple[str, ...]], ...] = ()
    """Each object whose new UID the manifest takes, with the path of the field."""
    new_uids: tuple[NewUid, ...] = ()
    """The references that hold the UID of a saved object."""
    other_uids: tuple[str, ...] = ()
    """Whatever else in the manifest looks like a UID."""
    provides: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    remapped: bool = False
    """Whether a reference in it now leads to a copy."""
    left_to_controller: bool = False
    unowned: bool = False
    fills_in: bool = False
    wants_status: bool = False
    requires_status: bool = False
    never_replaced_because: str = ""
    patches_first: tuple[tuple[Key, list[Manifest]], ...] = ()
    patches_afterwards: tuple[Manifest, ...] = ()
    waits: tuple[tuple[Callable[[Manifest], object], str], ...] = ()
    on_refusal: tuple[Callable[[Manifest, Refusal], str | None], ...] = ()


class Context:
    """Implements RestoreContext for one run of the rules over one object."""

    def __init__(
        self,
        inputs: RuleInputs,
        source: Key,
        existing: Manifest | None,
        comparing: bool,
        side: Side = "saved",
        *,
        rewrite: Callable[[Key], Manifest | None],
    ) -> None:
        self._inputs, self._rewrite = inputs, rewrite
        self.source = source
        self.target = inputs.renames.target(source)
        self.options = inputs.options
        self.is_another_cluster = inputs.is_another_cluster
        self.infrastructure = ""
        """Why a rule takes the object for a part of the cluster, if one does."""
        self.existing = existing
        self.comparing, self.side = comparing, side
        self.is_created = inputs.has_target and not comparing
        self.updates_existing = inputs.options.updates_existing
        self.counterpart = existing if comparing else None
        builtin = is_builtin_group(source.group)
        self.phase = Phase.CONFIGURATION if builtin else Phase.CUSTOM_RESOURCES
        self.pack = ""
        """The plugin whose rule is running."""
        self._effects: dict[str, Any] = {}
        self._needed: dict[Key, bool] = {}
        """The needed objects, each with whether it is required."""
        self._has_seen_secret = is_secret(source)
        """Whether the rules may have read a Secret. If so, the text of a crash is hidden."""
        self._manifest: Manifest | None = None

    def effects(self) -> Effects:
        """Return what the rules asked for. Call this only once."""
        needs = tuple(self._needed)
        effects = Effects(
            self.phase, needs, tuple(filter(self._needed.get, needs)), **self._effects
        )
        self.drop_effects()
        return effects

    def drop_effects(self) -> None:
        """Forget the callbacks, which refer to this context and so would form a cycle with it."""
        self._effects = {}

    @property
    def is_copy(self) -> bool:
        return self.target != self.source

    @property
    def is_asked_for(self) -> bool:
        return self._inputs.selected is None or self._inputs.selected.is_asked_for(self.source)

    def selected(
        self, kind: str, name: str, namespace: str | None = None, *, for_itself: bool = False
    ) -> bool:
        inputs = self._inputs
        key = inputs.key(kind, name, namespace or self.source.namespace)
        if inputs.selected is None:
            return inputs.saved.get(key) is not None
        inputs.asked_about_selection.add(self.source)
        if for_itself and not inputs.selected.is_asked_for(key):
            return False
        return inputs.selected.includes(key)

    def restores_namespace(self, saved: str) -> bool:
        if self._inputs.selected is None:
            return True
        self._inputs.asked_about_selection.add(self.source)
        return saved in self._inputs.selected.namespaces

    def namespace(self, saved: str) -> str:
        mapped = self.options.namespace_map.get(saved, saved)
        if mapped != saved:
            self._effects["remapped"] = True
        return mapped

    def name(self, kind: str, saved: str, namespace: str | None = None) -> str:
        renamed = self._inputs.renames.names.get((kind, saved), saved)
        if renamed != saved and self.saved(kind, saved, namespace):
            self._effects["remapped"] = True
            return renamed
        return saved

    def subject(self, saved: str) -> str:
        match saved.split(":"):
            case ["system", "serviceaccount", namespace, name]:
                account = self.name("ServiceAccount", name, namespace)
                return f"system:serviceaccount:{self.namespace(namespace)}:{account}"
            case ["system", "serviceaccounts", namespace]:
                return f"system:serviceaccounts:{self.namespace(namespace)}"
        return saved

    def saved(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        self._note_lookup(kind)
        return self._inputs.saved.get(
            self._inputs.key(kind, name, namespace or self.source.namespace)
        )

    def rewritten(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        self._note_lookup(kind)
        return self._rewrite(self._inputs.key(kind, name, namespace or self.source.namespace))

    def all_saved(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        self._note_lookup(kind)
        return self._inputs.saved.all(kind, namespace or self.source.namespace)

    def live(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        self._note_lookup(kind)
        return self._inputs.live.get(self._in_target(kind, name, namespace))

    def all_live(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        self._note_lookup(kind)
        return self._inputs.live.all(kind, namespace or self.target.namespace)

    def may_read(self, kind: str, name: str | None = None, namespace: str | None = None) -> bool:
        if name is None:
            return self._inputs.live.may_list(kind, namespace or self.target.namespace)
        return not self._inputs.live.is_forbidden(self._in_target(kind, name, namespace))

    def converted(self, manifest: Manifest) -> Manifest | None:
        served = self._inputs.live.catalog
        if any(served):
            return as_served(manifest, served)
        return as_served(manifest, _todays_types()) if self.side == "stored" else manifest

    def note(self, effect: str) -> None:
        self._add("notes", self._credited(effect))

    def warn(self, warning: str) -> None:
        self._add("warnings", self._credited(warning))

    def skip(self, reason: str) -> NoReturn:
        raise Verdict("skip", self._credited(reason))

    def fail(self, reason: str) -> NoReturn:
        raise Verdict("fail", self._credited(reason))

    def leave_to_controller(self) -> None:
        self._effects["left_to_controller"] = True

    def leave_unowned(self) -> None:
        self._effects["unowned"] = True

    def mark_infrastructure(self, reason: str) -> None:
        self.infrastructure = self.infrastructure or self._credited(reason)

    @property
    def is_left_to_controller(self) -> bool:
        return "left_to_controller" in self._effects

    def needs(
        self, kind: str, name: str, namespace: str | None = None, *, required: bool = False
    ) -> None:
        key = self._in_target(kind, name, namespace)
        self._needed[key] = required or self._needed.get(key, False)

    def follows(self, kind: str, name: str, namespace: str | None = None) -> None:
        self.needs(kind, name, namespace)
        self._add("follows", self._in_target(kind, name, namespace))

    def use_uid_of(self, kind: str, name: str, *path: str) -> None:
        self.follows(kind, name)
        self._add("uid_fields", (self._in_target(kind, name, None), path))

    def use_new_uid(self, uid: NewUid) -> None:
        self._add("new_uids", uid)
        if uid.target not in (None, uid.source):
            self._effects["remapped"] = True

    def note_uids(self, uids: Iterable[str]) -> None:
        followed = {each.planned for each in self._effects.get("new_uids", ())}
        self._effects["other_uids"] = tuple(map(sys.intern, set(uids) - followed))

    def provides(self, pattern: str) -> None:
        self._add("provides", pattern)

    def fill_in(self) -> None:
        self._effects["fills_in"] = True

    def keep_status(self, *, required: bool = False) -> None:
        self._effects["wants_status"] = True
        if required:
            self._effects["requires_status"] = True

    def patch_first(self, kind: str, name: str, operations: list[Manifest]) -> None:
        self._add("patches_first", (self._in_target(kind, name, None), operations))

    def patch_afterwards(self, patch: Manifest) -> None:
        self._add("patches_afterwards", patch)

    def wait_until(self, condition: Callable[[Manifest], object], meaning: str) -> None:
        self._add("waits", (self._guarded(condition), meaning))

    def on_refusal(self, fix: Callable[[Manifest, Refusal], str | None]) -> None:
        self._add("on_refusal", self._guarded(fix))

    def never_replace(self, reason: str) -> None:
        self._effects["never_replaced_because"] = self._credited(reason)

    def run_rules(self, rules: Iterable[BoundRule], manifest: Manifest) -> None:
        """Call each rule. A crash fails the object, and a kbackup.Error ends the whole run."""
        self._manifest = manifest
        try:
            for rule in rules:
                self.pack = rule.pack
                rule.function(manifest, self)
        except Exception as error:
            crash = error
        else:
            self.pack = ""
            return
        self._report(f"the rule {rule.name}", crash)

    def describe(self, error: Exception) -> str:
        return describe_crash(error, self.source, self._has_seen_secret, self._manifest)

    def _report(self, label: str, crash: Exception) -> NoReturn:
        """Fail the object for a crash, or end the run for a kbackup.Error.

        Call this outside the `except`, so that what it raises is not chained to the crash.
        """
        if not isinstance(crash, Error):
            self.fail(f"{label} failed ({self.describe(crash)})")
        if not self._has_seen_secret:
            raise crash
        if is_own_frame(frames_of(crash)[-1]):
            crash.__cause__ = crash.__context__ = None
            raise crash
        raise Error(f"On {self.source}, {label} failed ({self.describe(crash)}).")

    def _guarded(self, callback: Callable[P, R]) -> Callable[P, R]:
        def guarded(*arguments: P.args, **options: P.kwargs) -> R:
            try:
                try:
                    return callback(*arguments, **options)
                except Exception as error:
                    crash = error
                self._report("a rule's callback", crash)
            except Verdict as verdict:  # The callback runs while applying, long after the rules.
                raise RejectedError(*verdict.rejection[:2]) from None

        return guarded

    def _note_lookup(self, kind: str) -> None:
        self._has_seen_secret |= is_secret(Key.of(kind, "", ""))

    def _add(self, effect: str, item: object) -> None:
        items = self._effects.get(effect, ())
        if not (isinstance(item, str) and item in items):
            self._effects[effect] = (*items, item)

    def _in_target(self, kind: str, name: str, namespace: str | None) -> Key:
        return self._inputs.key(kind, name, namespace or self.target.namespace)

    def _credited(self, text: str) -> str:
        return f"{self.pack}: {text}" if self.pack else text
