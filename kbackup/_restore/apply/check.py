"""Comparing the server's answer to a write with what was wanted. It sends no request."""

from collections.abc import Iterable
from typing import NamedTuple

from kbackup._base.text import some_of
from kbackup._kube.fields import NULL, Difference, differences, lone_nulls, same
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest
from kbackup._kube.normalization import only_declared, respelled
from kbackup._model.marks import CREATED_WITH
from kbackup._model.redaction import shown_changes
from kbackup._model.results import FieldChange
from kbackup._rules.comparison import Comparison
from kbackup._rules.context import Rejection
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.metadata import without_server_fields

_LONGEST_SHOWN = 60


class Checked(NamedTuple):
    """The differences between the server's answer and the wanted object, server's value first."""

    missed: list[Difference]
    """What did not take effect."""
    altered: list[Difference]
    """What admission or defaulting changed."""


def check_create(prepared: Prepared, answer: Manifest, engine: RuleEngine) -> Checked:
    """Check the answer to a create of `prepared.body`."""
    wanted, got = (_without_marks(without_server_fields(each)) for each in (prepared.body, answer))
    if "status" in prepared.body:
        wanted["status"], got["status"] = prepared.body["status"], answer.get("status")
    if wanted == got:
        return Checked([], [])
    # A manifest that never was in a cluster is meant to get defaults.
    aligned = respelled if prepared.uid else only_declared
    got = aligned(got, wanted)
    found = _differences(prepared.key, got, wanted)
    if any(map(_may_be_addition, found)):
        # What the rules leave to the server, such as an address, is no change.
        cleaned = engine.cleaned(prepared.source, answer, wanted)
        if not isinstance(cleaned, Rejection):
            left = differences(aligned(cleaned, wanted), wanted)
            counted = [path for path, value, _ in left if value is not None]
            found = [
                each
                for each in found
                if not _may_be_addition(each) or any(path.startswith(each[0]) for path in counted)
            ]
    altered = [e for e in found if e[1] is not None] + _dropped_nulls(prepared.key, got, wanted)
    return Checked([e for e in found if e[1] is None], altered)


def _dropped_nulls(key: Key, got: Manifest, wanted: Manifest) -> list[Difference]:
    """Return the nulls of a custom resource that its schema does not allow."""
    if is_builtin_group(key.group):
        return []
    return [each for each in lone_nulls(got, wanted) if each[1] is None]


def _without_marks(manifest: Manifest) -> Manifest:
    """Leave kbackup's own annotations out of a shallow copy. They may be kept elsewhere."""
    annotations = manifest["metadata"].pop("annotations", {})
    if others := {name: v for name, v in annotations.items() if name not in CREATED_WITH}:
        manifest["metadata"]["annotations"] = others
    return manifest


def _may_be_addition(difference: Difference) -> bool:
    _, got, wanted = difference
    if isinstance(got, list) and isinstance(wanted, list):
        return len(got) > len(wanted)
    return wanted is None


def check_update(key: Key, planned: Comparison, remaining: Comparison) -> Checked:
    """Check an update, from the comparisons of the saved object with the old one and the answer."""
    old = {path: value for path, value, _ in differences(planned.before, planned.after)}
    checked = Checked([], _dropped_nulls(key, remaining.before, remaining.after))
    for path, got, wanted in _differences(key, remaining.before, remaining.after):
        stayed = path in old and same(old[path], got)
        (checked.missed if stayed or got is None else checked.altered).append((path, got, wanted))
    return checked


def check_patch(key: Key, patch: Manifest, answer: Manifest) -> Checked:
    """Check that the answer has every value that a patch set."""
    found = _differences(key, only_declared(answer, patch), patch)
    return Checked([each for each in found if each[2] is not None], [])


def _differences(key: Key, got: Manifest, wanted: Manifest) -> list[Difference]:
    found = list(differences(got, wanted))
    if is_builtin_group(key.group):  # Built-in kinds omit empty and false values.
        return [(path, a, b) for path, a, b in found if (a or b) or None not in (a, b)]
    return found


def describe_altered(key: Key, altered: Iterable[Difference]) -> str:
    """Word what the server changed as a warning. It holds no Secret's value."""
    changes = shown_changes(key, altered)
    return f"admission or defaulting changed {some_of(map(_described, changes), 10)}"


def _described(change: FieldChange) -> str:
    if change.after is None:
        return f"{change.path} (added)"
    if (change.before, change.after) == (None, NULL):
        return f"{change.path} (its null is dropped)"
    values = repr(change.after), repr(change.before)
    if max(map(len, values)) > _LONGEST_SHOWN:
        return change.path
    return f"{change.path} (from {values[0]} to {values[1]})"
