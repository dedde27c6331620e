"""The RestoreContext that rules get, which records what they decide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, Protocol

from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Verb
from kbackup._rules.renames import Renames
from kbackup.rules import Phase


class Objects(Protocol):
    """A backup or a cluster, for looking things up. The caller may change what it gets."""

    @property
    def catalog(self) -> Catalog: ...
    def get(self, key: Key) -> Manifest | None: ...
    def all(self, kind: str, namespace: str) -> list[Manifest]: ...


@dataclass(frozen=True)
class RuleInputs:
    saved: Objects
    live: Objects
    options: RestoreOptions
    naming: Renames

    def key(self, kind: str, name: str, namespace: str) -> Key:
        type = self.saved.catalog.named(kind) or self.live.catalog.named(kind)
        return Key.of(kind, name, "" if type and not type.namespaced else namespace)


class Verdict(BaseException):
    """Ends the rules for one object. A rule's own `except Exception` does not catch it."""

    def __init__(self, action: Verb, reason: str) -> None:
        super().__init__(reason)
        self.action: Verb = action
        self.reason = reason


class Context:
    # Most objects need none of these, so they start as class attributes.
    remapped = False
    """Whether a reference in it now leads to a copy."""
    subordinate = False
    fills_in = False
    wants_status = False
    requires_status = False
    irreplaceable = ""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    provided: tuple[str, ...] = ()
    patches_first: tuple[tuple[Key, list[Manifest]], ...] = ()
    patches_afterwards: tuple[Manifest, ...] = ()
    waits: tuple[tuple[Callable[[Manifest], object], str], ...] = ()
    menders: tuple[Callable[[Manifest, str], str | None], ...] = ()
    pack = ""

    def __init__(
        self, around: RuleInputs, source: Key, existing: Manifest | None, comparing: bool
    ) -> None:
        self._around = around
        self.source = source
        self.target = around.naming.target(source)
        self.options = around.options
        self.existing = existing
        self.comparing = comparing
        builtin = is_builtin_group(source.group)
        self.phase = Phase.CONFIGURATION if builtin else Phase.CUSTOM_RESOURCES
        self.needed: dict[Key, bool] = {}
        """Each with whether it is required."""

    @property
    def is_copy(self) -> bool:
        return self.target != self.source

    def namespace(self, saved: str) -> str:
        mapped = self.options.namespace_map.get(saved, saved)
        self.remapped |= mapped != saved
        return mapped

    def name(self, kind: str, saved: str, namespace: str | None = None) -> str:
        renamed = self._around.naming.renames.get((kind, saved), saved)
        if renamed != saved and self.saved(kind, saved, namespace):
            self.remapped = True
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
        return self._around.saved.get(
            self._around.key(kind, name, namespace or self.source.namespace)
        )

    def all_saved(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        return self._around.saved.all(kind, namespace or self.source.namespace)

    def live(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        return self._around.live.get(self._in_target(kind, name, namespace))

    def all_live(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        return self._around.live.all(kind, namespace or self.target.namespace)

    def note(self, effect: str) -> None:
        if (text := self._credited(effect)) not in self.notes:
            self.notes += (text,)

    def warn(self, warning: str) -> None:
        self.warnings += (self._credited(warning),)

    def skip(self, reason: str) -> NoReturn:
        raise Verdict("skip", self._credited(reason))

    def fail(self, reason: str) -> NoReturn:
        raise Verdict("fail", self._credited(reason))

    def leave_to_controller(self) -> None:
        self.subordinate = True

    def needs(
        self, kind: str, name: str, namespace: str | None = None, *, required: bool = False
    ) -> None:
        key = self._in_target(kind, name, namespace)
        self.needed[key] = required or self.needed.get(key, False)

    def provides(self, pattern: str) -> None:
        self.provided += (pattern,)

    def fill_in(self) -> None:
        self.fills_in = True

    def keep_status(self, *, required: bool = False) -> None:
        self.wants_status = True
        self.requires_status |= required

    def patch_first(self, kind: str, name: str, operations: list[Manifest]) -> None:
        self.patches_first += ((self._in_target(kind, name, None), operations),)

    def patch_afterwards(self, patch: Manifest) -> None:
        self.patches_afterwards += (patch,)

    def wait_until(self, condition: Callable[[Manifest], object], meaning: str) -> None:
        self.waits += ((condition, meaning),)

    def on_refusal(self, mend: Callable[[Manifest, str], str | None]) -> None:
        self.menders += (mend,)

    def never_replace(self, reason: str) -> None:
        self.irreplaceable = self._credited(reason)

    def _in_target(self, kind: str, name: str, namespace: str | None) -> Key:
        return self._around.key(kind, name, namespace or self.target.namespace)

    def _credited(self, text: str) -> str:
        return f"{self.pack}: {text}" if self.pack else text
