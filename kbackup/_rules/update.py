"""The form of an object for an update: the live object, with only its differences changed back."""

from typing import Any

from kbackup._kube.fields import LIST_KEYS, NULL, by_key, differences, same
from kbackup._kube.manifests import Manifest, clone, each, kind_of
from kbackup._model.redaction import field_changes
from kbackup._model.results import FieldChange
from kbackup._rules.comparison import Comparison
from kbackup._rules.engine import Prepared

_ABSENT: Any = object()
_HAVE_HANDLERS = ("readinessProbe", "livenessProbe", "startupProbe", "postStart", "preStop")
# In each of these places, the server accepts only one of the fields.
_ONE_OF = {
    "env": {"value", "valueFrom"},
    "valueFrom": {"configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef"},
    "envFrom": {"configMapRef", "secretRef"},
    **{name: {"exec", "httpGet", "tcpSocket", "grpc", "sleep"} for name in _HAVE_HANDLERS},
}
_LISTS_OF_ONE_SOURCE = ("volumes", "sources", "metrics")


def updated(live: Manifest, comparison: Comparison) -> Manifest:
    """Return the live object as it should be. What the comparison left out stays as it is."""
    cleaned = _changed(comparison.whole_before, comparison.before, comparison.after)
    result: Manifest = _with_uncompared(live, comparison.whole_before, cleaned)
    return result


def keep_undeclared_keys(body: Manifest, comparison: Comparison) -> None:
    """Give a manifest the live keys, labels and annotations that an update would have kept."""
    wanted = _changed(comparison.whole_before, comparison.before, comparison.after)
    data = ("data", "binaryData") if kind_of(body) in ("ConfigMap", "Secret") else ()
    for new, old, names in (
        (body, wanted, data),
        (body["metadata"], wanted["metadata"], ("labels", "annotations")),
    ):
        for name in names:
            if kept := old.get(name):
                new[name] = kept | (new.get(name) or {})


def unplanned_changes(planned: Comparison, recreated: Comparison) -> list[str]:
    """Return the paths that re-creating an object has changed, beyond the planned differences."""
    known = tuple(path for path, _, _ in differences(planned.before, planned.after))
    found = differences(planned.whole_before, recreated.whole_before)
    return [path for path, old, _ in found if old is not None and not path.startswith(known)]


def _changed(whole: Any, before: Any, after: Any, field: str = "") -> Any:
    """Make in `whole` the changes that lead from `before`, a part of it, to `after`."""
    if before is not _ABSENT and same(before, after):
        return whole
    if all(isinstance(one, list) for one in (whole, before, after)) and len(whole) == len(before):
        return _changed_items(whole, before, after, field)
    if not all(isinstance(one, dict) for one in (whole, before, after)):
        return after
    gained = after.keys() - whole.keys()
    if gained and field in _LISTS_OF_ONE_SOURCE:
        return after
    displaced = _ONE_OF[field] if gained.intersection(_ONE_OF.get(field, ())) else ()
    result = {n: v for n, v in whole.items() if n not in before and n not in displaced}
    for name, value in after.items():
        changed = _changed(whole.get(name, _ABSENT), before.get(name, _ABSENT), value, name)
        if changed is not _ABSENT:
            result[name] = changed
    return result


def _changed_items(whole: list[Any], before: list[Any], after: list[Any], field: str) -> list[Any]:
    """Pair the items as the comparison did: by their keys, or else by their positions."""
    if keyed := by_key(whole, after):
        pairs = dict(zip(keyed[0], zip(whole, before, strict=True), strict=True))
        return [
            _changed(*pairs[key], item, field) if key in pairs else item
            for key, item in keyed[1].items()
        ]
    if len(whole) != len(after):
        return after
    return [
        _changed(one, old, new, field) for one, old, new in zip(whole, before, after, strict=True)
    ]


def _with_uncompared(live: Any, cleaned: Any, wanted: Any) -> Any:
    """Give `wanted` what cleaning took out of the live value."""
    if same(cleaned, wanted):
        return live
    if isinstance(live, list) and isinstance(cleaned, list) and isinstance(wanted, list):
        return _with_uncompared_items(live, cleaned, wanted)
    if not all(isinstance(one, dict) for one in (live, cleaned, wanted)):
        return wanted
    result = {}
    for name in live | wanted:
        if name not in live:
            if name not in cleaned or not same(cleaned[name], wanted[name]):
                result[name] = wanted[name]
        elif name in wanted:
            nothing = type(live[name])() if isinstance(live[name], dict | list) else _ABSENT
            result[name] = _with_uncompared(live[name], cleaned.get(name, nothing), wanted[name])
        elif name not in cleaned:
            result[name] = live[name]
        elif name in ("labels", "annotations"):
            result[name] = _with_uncompared(live[name], cleaned[name], {})
    return result


def _with_uncompared_items(live: list[Any], cleaned: list[Any], wanted: list[Any]) -> list[Any]:
    originals = _partners(cleaned, live)
    result = []
    for item, at in zip(wanted, _partners(wanted, cleaned), strict=True):
        if at is None or (original := originals[at]) is None:
            result.append(item)
        else:
            result.append(_with_uncompared(live[original], cleaned[at], item))
    if len(live) > len(cleaned):
        result += [
            item for at, item in enumerate(live) if at not in originals and item not in result
        ]
    return result


def _partners(items: list[Any], others: list[Any]) -> list[int | None]:
    """Return, for each item, the position of its counterpart in `others`, or None.

    The counterpart may have changed.
    """
    found: list[int | None] = [None] * len(items)
    free = dict(enumerate(others))
    for names in (None, *LIST_KEYS):
        for position, item in enumerate(items):
            if found[position] is None:
                found[position] = next((at for at in free if _agree(item, free[at], names)), None)
                free.pop(found[position], None)  # type: ignore[arg-type]
    return found


def _agree(item: Any, other: Any, names: tuple[str, ...] | None) -> bool:
    if names is None:
        return same(item, other)
    if not (isinstance(item, dict) and isinstance(other, dict)):
        return False
    return all(name in item and item[name] == other.get(name) for name in names)


def status_for(prepared: Prepared, live: Manifest) -> Manifest:
    """Return the saved status, with observedGeneration in the live object's numbers."""
    status, generation = clone(prepared.status or {}), live["metadata"].get("generation")
    for part in (status, *each(status, "conditions")):
        if "observedGeneration" in part and generation:
            was_current = part["observedGeneration"] == prepared.generation
            part["observedGeneration"] = generation if was_current else 0
    return status


def status_changes(prepared: Prepared, live: Manifest) -> tuple[FieldChange, ...]:
    """Return how the live status differs from the saved one, if the user asked to restore it."""
    if not (prepared.status_asked_for and prepared.status):
        return ()
    before, after = {"status": live.get("status")}, {"status": status_for(prepared, live)}
    changes = field_changes(prepared.key, before, after)
    # The server leaves out an observedGeneration of 0.
    changes = tuple(c for c in changes if c.after or not c.path.endswith("observedGeneration"))
    # A null alone is no reason to write a status.
    return tuple(c for c in changes if (c.before, c.after) not in ((NULL, None), (None, NULL)))
