"""SecurityContextConstraints, and what their admission puts into Pods."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from kbackup.rules import Manifest, Phase, Refusal, RestoreContext, dig, drop, each, rule
from kbackup_plugins.openshift._fields import POD_SPECS, account_of, annotations, managers, pod_spec
from kbackup_plugins.openshift._ranges import (
    FIRST_ALLOCATED,
    GROUPS,
    LEVEL,
    SCC,
    UIDS,
    enforces_ranges,
    gets_another_range,
    ids_in,
    live_range,
    saved_range,
)

_ADMITTED_UNDER = "openshift.io/scc"
_ADMITTED_FOR = "security.openshift.io/validated-scc-subject-type"
_REQUIRED = "openshift.io/required-scc"
_FOR_EVERYONE = "restricted-v2"
_UNUSABLE = ("not usable by user or serviceaccount", "failed to retrieve the required SCC")
# The default constraints that take the user, the fsGroup and the level from the project.
_WITHIN_RANGE = ("restricted", "restricted-v2", "hostnetwork", "hostnetwork-v2", "hostaccess")
_ADDRESSES = (
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
)
_ALLOCATED_LEVEL = re.compile(r"s0:c[0-9]+,c[0-9]+")
_BLOCK_SIZE = 10_000
_ANNOTATION_OF = {"runAsUser": UIDS, "fsGroup": GROUPS, "supplementalGroups": GROUPS}


class _Setting(NamedTuple):
    """A user, group or level in a Pod spec."""

    context: Manifest
    field: str
    owned_at: tuple[str, ...]
    """Its path in a Pod's `fieldsV1`."""

    @property
    def value(self) -> int | str | None:
        """The id or level. It is None for several groups, which admission never gives."""
        value = self.context[self.field]
        if self.field == "supplementalGroups":
            value = value[0] if len(value) == 1 else None
        elif self.field == "seLinuxOptions":
            value = value.get("level")
        return value if isinstance(value, int | str) else None


@rule(SCC, stage="rewrite")
def map_users(constraints: Manifest, restore: RestoreContext) -> None:
    for field in ("users", "groups"):
        mapped = [restore.subject(name) for name in constraints.get(field) or ()]
        if mapped and mapped != constraints[field]:
            constraints[field] = mapped
            restore.note(f"the accounts among its {field} are mapped")


@rule(SCC)
def constrain_before_pods(_: Manifest, restore: RestoreContext) -> None:
    """Write constraints before Pods, which would be admitted under others, as another user."""
    restore.phase = Phase.CONFIGURATION


@rule("Role.rbac.authorization.k8s.io", "ClusterRole.rbac.authorization.k8s.io")
def bring_used_constraints(role: Manifest, restore: RestoreContext) -> None:
    for grant in each(role, "rules"):
        if "securitycontextconstraints" not in (grant.get("resources") or ()):
            continue
        for name in grant.get("resourceNames") or ():
            restore.needs(SCC, name)
            if restore.is_created and _is_lost(name, restore):
                restore.warn(f"it names the SCC {name}, which the backup and the target lack")


@rule(*POD_SPECS, stage="rewrite")
def leave_old_range(manifest: Manifest, restore: RestoreContext) -> None:
    """Drop the ids and level that were chosen from a range that the project no longer has.

    Admission would refuse every Pod, except one that an administrator creates.
    """
    spec = pod_spec(restore.source.qualified_kind, manifest)
    settings = [s for s in _settings(spec) if s.field != "supplementalGroups"]
    project = saved_range(restore) if settings else {}
    old = [setting for setting in settings if _is_within(setting, project)]
    if not (old and gets_another_range(restore) and _is_held_to_range(manifest, spec, restore)):
        return
    for setting in old:
        if setting.field == "runAsUser":
            # Should other constraints admit it, it must not run as the image's root.
            setting.context.setdefault("runAsNonRoot", True)
        if setting.field == "seLinuxOptions" and len(setting.context[setting.field]) > 1:
            drop(setting.context, setting.field, "level")
        else:
            drop(setting.context, setting.field)
    fields = ", ".join(sorted({setting.field for setting in old}))
    restore.note(f"it takes its {fields} from the project's new range")


@rule("Pod")
def admit_anew(pod: Manifest, restore: RestoreContext) -> None:
    """Drop what admission took from the project's range, and ask for the same constraints.

    Left to choose, admission would prefer `anyuid` whenever an administrator restores.
    """
    marks, other = annotations(pod), restore.counterpart
    if _ADMITTED_UNDER not in marks and _ADMITTED_UNDER not in annotations(other):
        return
    for name in _ADDRESSES:
        drop(marks, name)
    if restore.is_created and not enforces_ranges(restore):
        return
    constraints, admitted_for = drop(marks, _ADMITTED_UNDER), drop(marks, _ADMITTED_FOR)
    theirs = {s.owned_at: s.value for s in _settings(dig(other, "spec") or {})}
    for setting in _settings(pod["spec"]) if constraints else ():
        differs = theirs.get(setting.owned_at) != setting.value
        if differs and _was_assigned(setting, pod, constraints, restore):
            drop(setting.context, setting.field)
    if restore.comparing:
        if _REQUIRED not in annotations(other):
            drop(marks, _REQUIRED)
    elif constraints and _REQUIRED not in marks:
        marks[_REQUIRED] = constraints
        restore.needs(SCC, constraints)
        restore.note(f"it is admitted under {constraints} again")
        # Its creator's own rights are gone, and since OpenShift 4.11 so is `restricted`.
        if constraints == "restricted" or admitted_for == "user":
            restore.on_refusal(_fall_back)


def _is_lost(name: str, restore: RestoreContext) -> bool:
    if restore.saved(SCC, name) or restore.live(SCC, name):
        return False
    return enforces_ranges(restore) and restore.may_read(SCC, name)


def _fall_back(pod: Manifest, refusal: Refusal) -> str | None:
    required = annotations(pod).get(_REQUIRED)
    if required in (None, _FOR_EVERYONE) or not any(text in refusal for text in _UNUSABLE):
        return None
    annotations(pod)[_REQUIRED] = _FOR_EVERYONE
    return f"it runs under {_FOR_EVERYONE}, because neither you nor its account may use {required}"


def _settings(spec: Manifest) -> Iterator[_Setting]:
    holders: list[tuple[Manifest, tuple[str, ...]]] = [(spec, ())]
    for field in ("initContainers", "containers"):
        for container in each(spec, field):
            if "securityContext" in container:
                key = json.dumps({"name": container.get("name")}, separators=(",", ":"))
                holders.append((container, (f"f:{field}", f"k:{key}")))
    for holder, path in holders:
        context = holder.get("securityContext") or {}
        for field in (*_ANNOTATION_OF, "seLinuxOptions"):
            if context.get(field):
                yield _Setting(context, field, ("f:spec", *path, "f:securityContext", f"f:{field}"))


def _is_within(setting: _Setting, project: Manifest) -> bool:
    value = setting.value
    if isinstance(value, int):
        return value in ids_in(project.get(_ANNOTATION_OF[setting.field]))
    return value is not None and value == project.get(LEVEL)


def _is_held_to_range(manifest: Manifest, spec: Manifest, restore: RestoreContext) -> bool:
    """Return whether its Pods must keep to the range, judging by its account's saved Pods."""
    pods = [manifest] if restore.source.kind == "Pod" else restore.all_saved("Pod")
    alike = (pod for pod in pods if account_of(pod.get("spec") or {}) == account_of(spec))
    names = set(filter(None, (annotations(pod).get(_ADMITTED_UNDER) for pod in alike)))
    return not names or any(_takes_range(name, restore) for name in names)


def _takes_range(name: str, restore: RestoreContext) -> bool:
    if name in _WITHIN_RANGE:
        return True
    strategy = dig(restore.saved(SCC, name) or restore.live(SCC, name), "runAsUser") or {}
    return strategy.get("type") == "MustRunAsRange" and "uidRangeMin" not in strategy


def _was_assigned(setting: _Setting, pod: Manifest, under: str, restore: RestoreContext) -> bool:
    """Return whether the same constraints would give the Pod this setting, if it had none."""
    value = setting.value
    if isinstance(value, int):
        blocks = (p.get(_ANNOTATION_OF[setting.field]) for p in _projects(restore))
        is_first = value >= FIRST_ALLOCATED and value % _BLOCK_SIZE == 0
        is_first = is_first or any(value == ids_in(block).start for block in blocks)
    else:
        is_first = bool(_ALLOCATED_LEVEL.fullmatch(value or ""))
        is_first = is_first or bool(value and value in (p.get(LEVEL) for p in _projects(restore)))
    if not is_first:
        return False
    if under in _WITHIN_RANGE and setting.field != "supplementalGroups":
        return True
    # No field manager owns what admission has added.
    return bool(managers(pod)) and not managers(pod, *setting.owned_at)


def _projects(restore: RestoreContext) -> Iterator[Manifest]:
    yield saved_range(restore)
    yield live_range(restore)
