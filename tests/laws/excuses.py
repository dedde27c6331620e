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


LIMITS = (
    # A rollback is not asked to delete data, unless --kind or a flag says so.
    Excuse("claim stays", "restore", _CLAIM, "extra", "added: .*(only with --kind|controls it)"),
    Excuse("claim stays", "undo", f"{_CLAIM}|PersistentVolume", "extra", "skip: .*--delete-claims"),
    # Nor to touch what belongs to a controller, or to someone outside the selection.
    Excuse("history is lost", ".*", _HISTORY, "missing", "skip: .*keeps its own history"),
    Excuse("old history", ".*", _HISTORY, "extra|orphaned", "other: .*stays unowned"),
    Excuse("old Job's Pod", "restore", "Pod", "orphaned", "skip: its Job makes new Pods"),
    Excuse("has a controller", "restore", ".*", "extra, controlled", "added: .* controls it"),
    Excuse("saved unselected", "restore", ".*", "extra", "added: .*outside the selection"),
    Excuse(
        "owner is lost", "restore", ".*", "changed", "warning: .*left unowned", ".metadata.owner"
    ),
)
"""What a restore or an undo does not set out to do. The report names it, and may be complete."""

EXCEPTIONS = (
    # What could destroy data, or what stands behind an object, waits for --kind or a flag.
    Excuse("not replaced", "restore", "Gadget", "changed", "fail: .*Deleting a custom"),
    Excuse("not replaced", "restore", "Service", "changed", "fail: .*Deleting a LoadBalancer"),
    Excuse("not replaced", ".*", _CLAIM, "changed", "fail: .*never replaced"),
    Excuse("not replaced", ".*", "Job", "changed", "fail: .*it is running"),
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
    Excuse("owns a bystander", "restore", ".*", "extra", "fail: .*deleting it would delete"),
    Excuse("stays owned", ".*", _CLAIM, "changed", "other: .*stay owned", ".metadata.owner"),
    # A replace stops no Pod.
    Excuse("left running", ".*", "ReplicaSet|Pod", "extra|orphaned", "other: .*keeps running"),
    Excuse("Pods held", ".*", "StatefulSet", "changed", "fail: .*OnDelete", ".spec.updateStr"),
    # Bad luck.
    Excuse("gained a dependent", "restore", ".*", "extra", "fail: .*has become the owner"),
    Excuse("cannot be listed", "restore", ".*", "extra", "gap: .*cannot be listed"),
)
"""Where a restore or an undo falls short. Its report must be partial."""


def statements(report, key, state):
    """All that a report says of one object, or of the claim of a volume."""
    said = []
    for item in report.items:
        if (item.kind, item.namespace, item.name) == key:
            said.append(f"{item.action}: {item.reason}")
            said += [f"warning: {text}" for text in item.warnings]
        else:
            texts = [*item.warnings, *([item.reason] if item.action == "fail" else [])]
            mention = rf"\b{key.kind} ({key.namespace}/)?{key.name}(,| |$)"
            said += [f"other: {text}" for text in texts if re.search(mention, text)]
    said += [f"gap: {g.reason}" for g in report.gaps if g.resource == f"{key.kind.lower()}s"]
    for item in report.added:
        if (item.kind, item.namespace, item.name) == key:
            said.append(f"added: {item.reason}")
    if key.kind == "PersistentVolume" and key in state:
        claim = state[key]["spec"]["claimRef"]
        of_claim = statements(report, states.Key(_CLAIM, claim["namespace"], claim["name"]), state)
        said += [f"claim: {text}" for text in of_claim]
    return said


def excuse_for(stage, difference, said):
    for excuse in (*LIMITS, *EXCEPTIONS):
        if (
            re.fullmatch(excuse.stage, stage)
            and re.fullmatch(excuse.kind, difference.key.kind)
            and re.match(excuse.change, difference.change)
            and any(re.match(excuse.said, each) for each in said)
            and all(re.match(excuse.field, each) for each in difference.fields)
        ):
            return excuse
    return None
