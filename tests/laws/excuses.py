"""The only differences that a report may explain away. Any other breaks the law, named or not."""

import re
from typing import NamedTuple

from tests.laws import states

_CLAIM, _HISTORY = "PersistentVolumeClaim", "ReplicaSet|ControllerRevision"


class Excuse(NamedTuple):
    """Every field but the name is a pattern."""

    name: str
    stage: str
    kind: str
    change: str
    said: str
    """What the report must say of the object, as one of `statements`."""
    field: str = ".*"
    """Every field that differs must match."""


EXCUSES = (
    # What could destroy data, or what stands behind an object, waits for --kind or a flag.
    Excuse("not replaced", "restore", "Gadget", "changed", "fail: .*Deleting a custom"),
    Excuse("not replaced", "restore", "Service", "changed", "fail: .*Deleting a LoadBalancer"),
    Excuse("not replaced", ".*", _CLAIM, "changed", "fail: .*never replaced"),
    Excuse("not replaced", ".*", "Job", "changed", "fail: .*it is running"),
    Excuse("claim stays", "restore", _CLAIM, "extra", "added: .*(only with --kind|controls it)"),
    Excuse("claim stays", "undo", f"{_CLAIM}|PersistentVolume", "extra", "skip: .*--delete-claims"),
    Excuse(
        "volume not rebound",
        "restore",
        _CLAIM,
        "missing|changed",
        "fail: .*(--rebind|being reclaimed)",
    ),
    Excuse(
        "volume not rebound", "restore", "PersistentVolume", "changed", "claim: fail", r"\.bound"
    ),
    Excuse("volume stays bound", "undo", "PersistentVolume", "changed", "fail: a claim that stays"),
    # What belongs to a controller, or to someone outside the selection.
    Excuse("history is lost", ".*", _HISTORY, "missing", "skip: .*keeps its own history"),
    Excuse("has a controller", "restore", ".*", "extra, controlled", "added: .* controls it"),
    Excuse("owns a bystander", "restore", ".*", "extra", "fail: .*deleting it would delete"),
    Excuse("saved unselected", "restore", ".*", "extra", "added: .*outside the selection"),
    Excuse(
        "owner is lost", "restore", ".*", "changed", "warning: .*left unowned", ".metadata.owner"
    ),
    Excuse("old Job's Pod", "restore", "Pod", "orphaned", "skip: its Job makes new Pods"),
    Excuse("stays owned", ".*", _CLAIM, "changed", "other: .*stay owned", ".metadata.owner"),
    # A replace stops no Pod.
    Excuse("left unowned", ".*", f"{_HISTORY}|Pod", "extra|orphaned", "other: .*stays unowned"),
    Excuse("Pods held", ".*", "StatefulSet", "changed", "warning: .*OnDelete", ".spec.updateStr"),
)


def statements(report, key, state):
    """All that a report says of one object, or of the claim of a volume."""
    said = []
    for item in report.items:
        if (item.kind, item.namespace, item.name) == key:
            said.append(f"{item.action}: {item.reason}")
            said += [f"warning: {text}" for text in item.warnings]
        else:
            mention = rf"\b{key.kind} ({key.namespace}/)?{key.name}(,| |$)"
            said += [f"other: {text}" for text in item.warnings if re.search(mention, text)]
    for item in report.added:
        if (item.kind, item.namespace, item.name) == key:
            said.append(f"added: {item.reason}")
    if key.kind == "PersistentVolume" and key in state:
        claim = state[key]["spec"]["claimRef"]
        of_claim = statements(report, states.Key(_CLAIM, claim["namespace"], claim["name"]), state)
        said += [f"claim: {text}" for text in of_claim]
    return said


def excuse_for(stage, difference, said):
    for excuse in EXCUSES:
        if (
            re.fullmatch(excuse.stage, stage)
            and re.fullmatch(excuse.kind, difference.key.kind)
            and re.match(excuse.change, difference.change)
            and any(re.match(excuse.said, each) for each in said)
            and all(re.match(excuse.field, each) for each in difference.fields)
        ):
            return excuse.name
    return None
