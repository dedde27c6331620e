"""Finding the built-in rules and the installed rule packs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType

from kbackup._base.errors import Error, UsageError, suggestion
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import qualified
from kbackup._rules.builtin import MODULES
from kbackup.rules import Manifest, RestoreContext, Rule, Stage, _FunctionRule


@dataclass(frozen=True, slots=True)
class BoundRule:
    """A rule's code, with its name and that of its plugin."""

    pack: str
    name: str
    function: Callable[[Manifest, RestoreContext], None]


class RuleRegistry:
    """Rules in the order in which they run, each with the name of its plugin or ""."""

    def __init__(self, rules: Iterable[tuple[str, Rule]]) -> None:
        self._rules = list(rules)
        self.rules_for = cache(self._rules_for)

    @classmethod
    def built_in(cls) -> "RuleRegistry":
        return cls(("", rule) for module in MODULES for rule in rules_in(module))

    @classmethod
    def shipped(cls) -> "RuleRegistry":
        """Return the rules that every machine has, whatever other plugins it has installed."""
        packs = entry_points(group="kbackup.rules")
        return cls.installed(p.name for p in packs if not p.module.startswith("kbackup_plugins."))

    @classmethod
    def installed(cls, disabled: Iterable[str] = (), extra: Iterable[Rule] = ()) -> "RuleRegistry":
        """Return a registry of the built-in rules, the enabled plugins' rules and `extra`."""
        packs, disabled = entry_points(group="kbackup.rules"), set(disabled)
        for name in disabled - packs.names:
            raise UsageError(
                f"No plugin named {name!r}.{suggestion(name, packs.names)} "
                f"Installed: {', '.join(sorted(packs.names))}."
            )
        rules = cls.built_in()._rules
        for name in sorted(packs.names - disabled):
            try:
                rules += [(name, rule) for rule in rules_in(packs[name].load())]
            except Exception as error:
                raise Error(
                    f"The plugin {name!r} failed to load: {error}. "
                    f"Repair it, or pass --disable-plugin {name}."
                ) from error
        return cls([*rules, *(("", rule) for rule in extra)])

    def _rules_for(self, group: str, kind: str, stage: Stage) -> list[BoundRule]:
        kind = qualified(kind, group)
        return [
            BoundRule(pack, rule.name, rule.function if isinstance(rule, _FunctionRule) else rule)
            for pack, rule in self._rules
            if rule.stage == stage and any(_matches(kind, each) for each in rule.kinds)
        ]


def _matches(kind: str, pattern: str) -> bool:
    # Compiling hundreds of plain names as patterns would slow every start.
    return fnmatchcase(kind, pattern) if is_glob(pattern) else kind == pattern


def rules_in(pack: ModuleType | Iterable[Rule]) -> list[Rule]:
    members: Iterable[object] = vars(pack).values() if isinstance(pack, ModuleType) else list(pack)
    # Checking a protocol is slow, and most members of a module are no rules.
    likely = (each for each in members if hasattr(each, "kinds") and not isinstance(each, type))
    return [each for each in likely if isinstance(each, (_FunctionRule, Rule))]
