"""Kubernetes label selectors, in the grammar of `kubectl -l`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kbackup._base.errors import UsageError, suggestion

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,251}[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_WORD = r"[^\s=!<>(),]"
_COMPARISON = re.compile(rf"({_WORD}+)\s*(==|!=|=|<|>)\s*({_WORD}*)")
_SET = re.compile(rf"({_WORD}+)\s+(in|notin)\s*\(([^()]*)\)")
_EXISTENCE = re.compile(rf"(!?)\s*({_WORD}+)")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_OPERATORS = {"=": "in", "==": "in", "!=": "notin"}
_SIGNS = {"in": "=", "notin": "!="}

# Far above real use, and short enough that no pattern above can be made slow.
MAX_LENGTH = 16_384


@dataclass(frozen=True)
class Requirement:
    """One term of a label selector, such as `app in (a,b)`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        match self.operator, self.values:
            case "in" | "notin" | "<" | ">", (value,):
                return f"{self.key}{_SIGNS.get(self.operator, self.operator)}{value}"
            case "exists" | "absent", _:
                return f"{'!' * (self.operator == 'absent')}{self.key}"
        return f"{self.key} {self.operator} ({','.join(self.values)})"

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "in":
                return value in self.values
            case "notin":
                return value not in self.values
            case "exists":
                return value is not None
            case "absent":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == ">" else int(value) < bound


@dataclass(frozen=True)
class Selector:
    """A label selector, which matches when all of its requirements do."""

    requirements: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    @classmethod
    def parse(cls, text: str) -> "Selector":
        if len(text) > MAX_LENGTH:
            raise UsageError(f"The selector is longer than the limit of {MAX_LENGTH} characters.")
        if not text.strip():
            raise UsageError(
                f"Malformed selector {text!r}: it is empty. Is a variable unset? "
                "Leave the selector out to select whatever the labels."
            )
        try:
            return cls(tuple(_requirement(term.strip()) for term in _terms(text)))
        except ValueError as error:
            raise UsageError(f"Malformed selector {text!r}: {error}") from None

    @classmethod
    def from_manifest(cls, selector: Mapping[str, object]) -> "Selector":
        """Make a Selector from the `matchLabels` and `matchExpressions` form."""
        labels, expressions = selector.get("matchLabels"), selector.get("matchExpressions")
        found = []
        if isinstance(labels, dict):
            found += [Requirement(key, "in", (value,)) for key, value in labels.items()]
        for each in expressions if isinstance(expressions, list) else ():
            operator = _MANIFEST_OPERATORS.get(each.get("operator"))
            if operator is None or "key" not in each:
                raise UsageError("A match expression needs a key and a known operator.")
            found.append(Requirement(each["key"], operator, tuple(each.get("values") or ())))
        return cls(tuple(found))


_MANIFEST_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent"}


def is_label(key: str, value: str) -> bool:
    return bool(_KEY.fullmatch(key) and _VALUE.fullmatch(value))


def _terms(text: str) -> list[str]:
    """Split at the commas outside parentheses."""
    terms, start, inside = [], 0, False
    for position, char in enumerate(text):
        if char in "()":
            inside = char == "("
        elif char == "," and not inside:
            terms.append(text[start:position])
            start = position + 1
    return [*terms, text[start:]]


def _requirement(term: str) -> Requirement:
    if found := _SET.fullmatch(term):
        key, operator, values = found[1], found[2], [v.strip() for v in found[3].split(",")]
    elif found := _COMPARISON.fullmatch(term):
        key, operator, values = found[1], _OPERATORS.get(found[2], found[2]), [found[3]]
    elif found := _EXISTENCE.fullmatch(term):
        key, operator, values = found[2], "absent" if found[1] else "exists", []
    else:
        raise ValueError(f"cannot read {term!r}.{_hint(term)}")
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!r} is not a label key.{_hint(term)}")
    for value in values:
        if not _VALUE.fullmatch(value):
            raise ValueError(f"{value!r} is not a label value.")
        if operator in "<>" and not _INTEGER.fullmatch(value):
            raise ValueError(f"{operator} needs a whole number, not {value!r}.")
    return Requirement(key, operator, tuple(values))


def _hint(term: str) -> str:
    if found := re.fullmatch(r"([\w./-]+)\s*(?::|={3,})\s*([\w.-]+)", term):
        return f" Did you mean '{found[1]}={found[2]}'?"
    if found := re.fullmatch(r"([\w./-]+)\s+(in|notin)\s*\(?([\w., -]+)\)?", term):
        return f" Did you mean '{found[1]} {found[2]} ({found[3]})'?"
    operator = "".join(term.partition("(")[0].split()[1:]).lower()
    forms = " Write key=value, key!=value, key in (a,b), key notin (a,b), key or !key."
    return suggestion(operator, ["in", "notin"]) or forms
