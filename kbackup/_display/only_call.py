"""Writing the `only(...)` call that repeats a choice of findings."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from itertools import pairwise
from typing import Any, NamedTuple

from kbackup._display.findings import Finding
from kbackup._kube.identity import Key, is_builtin_group

# Any other character could be read as a glob or a separator in a reference.
_PLAIN = re.compile(r"[A-Za-z0-9_.:@-]+")
_NEEDS_NO_ESCAPE = re.compile(r"[ !#-\[\]-~]*")
_WIDTH = 88


class Picks(NamedTuple):
    """The arguments of a call, as source code, and a quick test that matches the same items."""

    arguments: list[str]
    matches: Callable[[Any], bool]


def picks_for(findings: Sequence[Finding], ticked: Set[int]) -> Picks:
    """Name the findings at these positions, as briefly as it can be done exactly."""
    chosen = [findings[at] for at in sorted(ticked)]
    others = [each for at, each in enumerate(findings) if at not in ticked]
    authors = {f.author for f in chosen if f.is_event and f.author} - {f.author for f in others}
    arguments = [f"lambda item: item.author == {_literal(name)}" for name in sorted(authors)]
    rest = [each for each in chosen if each.author not in authors]

    in_part = {each.item.namespace for each in others}
    places = {f.item.namespace for f in rest if f.item.namespace} - in_part
    passed_over = {each.item.key for each in others}
    namespaces = {f.place for f in rest if f.is_namespace and f.item.key not in passed_over}
    namespaces = {name for name in namespaces - in_part if _PLAIN.fullmatch(name)}
    arguments += [_literal(f"ns/{name}") for name in sorted(namespaces)]
    by_place: dict[str, list[Finding]] = defaultdict(list)
    for each in rest:
        if each.place not in namespaces:
            by_place[each.item.namespace or ""].append(each)
    whole, singles = set(namespaces), []
    for place, own in by_place.items():
        if place in places and len(own) > 3 and _PLAIN.fullmatch(place):
            whole.add(place)
            arguments.append(_literal(f"{place}/*/*"))
        else:
            singles += own
    arguments += _for_objects(singles, passed_over, _shared_kinds(findings))
    exact = {id(each.item) for each in chosen}
    return Picks(arguments, lambda item: id(item) in exact or item.namespace in whole)


def _shared_kinds(findings: Iterable[Finding]) -> set[str]:
    kinds = sorted({(each.item.kind.lower(), each.item.group) for each in findings})
    return {one[0] for one, other in pairwise(kinds) if one[0] == other[0]}


def _for_objects(findings: list[Finding], passed_over: Set[Key], shared: Set[str]) -> list[str]:
    """Name objects by reference where one is exact, and otherwise by key, or by key and time."""
    references, keys, moments = [], [], []
    for finding in findings:
        key = finding.item.key
        if key in passed_over and finding.time:
            moments.append(f"({_key(key)}, {_literal(finding.time.isoformat())})")
        elif finding.is_namespace or not all(_PLAIN.fullmatch(part) for part in key if part):
            keys.append(_key(key))  # "ns/shop" would bring its contents too.
        else:
            is_clear = is_builtin_group(key.group) and key.kind.lower() not in shared
            kind = (key.kind if is_clear else key.qualified_kind).lower()
            references.append(_literal("/".join(filter(None, (key.namespace, kind, key.name)))))
    tests = ("item.key", keys), ("(item.key, item.time.isoformat())", moments)
    return [
        *dict.fromkeys(references),
        *(f"lambda item: {what} in {{{', '.join(dict.fromkeys(v))}}}" for what, v in tests if v),
    ]


def _key(key: Key) -> str:
    return f"({', '.join(map(_literal, key))})"


def _literal(text: str) -> str:
    return f'"{text}"' if _NEEDS_NO_ESCAPE.fullmatch(text) else ascii(text)


def call_of(variable: str, arguments: Sequence[str]) -> str:
    line = f"{variable}.only({', '.join(arguments)})"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([f"{variable}.only(", *(f"    {each}," for each in arguments), ")"])
