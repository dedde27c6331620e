"""Finding the built-in rules and the installed rule packs."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType

from kbackup._base.errors import Error, UsageError, suggestion
from kbackup._rules.builtin import MODULES
from kbackup.rules import Rule, Stage


class RuleRegistry:
    def __init__(self, disabled: Iterable[str] = ()) -> None:
        packs = entry_points(group="kbackup.rules")
        for name in set(disabled) - packs.names:
            raise UsageError(
                f"No plugin named {name!r}.{suggestion(name, packs.names)} "
                f"Installed: {', '.join(sorted(packs.names))}."
            )
        self._rules = [("", rule) for module in MODULES for rule in _rules_in(module)]
        for name in sorted(packs.names - set(disabled)):
            try:
                self._rules += [(name, rule) for rule in _rules_in(packs[name].load())]
            except Exception as error:
                raise Error(
                    f"The plugin {name!r} failed to load: {error}. "
                    f"Repair it, or pass --disable-plugin {name}."
                ) from error
        self.rules_for = cache(self._rules_for)

    def _rules_for(self, kind: str, stage: Stage) -> list[tuple[str, Rule]]:
        """Each with the name of its pack, which is empty for the built-in ones."""
        return [
            (pack, rule)
            for pack, rule in self._rules
            if rule.stage == stage and any(fnmatchcase(kind, each) for each in rule.kinds)
        ]


def _rules_in(pack: ModuleType | Iterable[Rule]) -> list[Rule]:
    members: Iterable[object] = vars(pack).values() if isinstance(pack, ModuleType) else list(pack)
    return [each for each in members if not isinstance(each, type) and isinstance(each, Rule)]
