"""Bare Pods: what the server and admission put into one, and will put there again."""

import re
from collections.abc import Iterator

from kbackup._kube.references import CONTAINER_LISTS
from kbackup._rules.chosen import is_chosen
from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_TOKEN_VOLUME = re.compile(r"kube-api-access-\w{5}")
_TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_MERGED_AS = {"matchLabelKeys": "In", "mismatchLabelKeys": "NotIn"}


@rule("Pod")
def schedule_anew(pod: Manifest, restore: RestoreContext) -> None:
    """Drop a Pod's node, and the fields that admission or controllers set.

    Admission fills in the priority and the overhead itself, and refuses any other values.
    """
    for field in ("priority", "preemptionPolicy", "overhead", "ephemeralContainers"):
        drop(pod, "spec", field)
    other = restore.counterpart
    both_are_pinned = other and is_chosen(pod, "nodeName") and is_chosen(other, "nodeName")
    if not both_are_pinned and drop(pod, "spec", "nodeName"):
        restore.note("it is scheduled anew")
    finalizers = pod["metadata"].get("finalizers") or []
    finalizers[:] = [name for name in finalizers if name != "batch.kubernetes.io/job-tracking"]


@rule("Pod")
def drop_token_volume(pod: Manifest, restore: RestoreContext) -> None:
    """Drop a Pod's legacy token volume, and ignore a projected one in comparisons.

    A legacy volume names a Secret that is gone. A projected one differs only by its random name.
    """
    spec = pod.get("spec", {})
    legacy = re.compile(re.escape(spec.get("serviceAccountName") or "default") + r"-token-\w{5}")
    for volume in list(each(spec, "volumes")):
        name = volume.get("name", "")
        is_legacy = legacy.fullmatch(name) and dig(volume, "secret", "secretName") == name
        is_projected = _TOKEN_VOLUME.fullmatch(name) and "projected" in volume
        if is_legacy or (is_projected and restore.comparing):
            _remove(spec, "volumes", volume)
            for container in (c for field in CONTAINER_LISTS for c in each(spec, field)):
                for mount in list(each(container, "volumeMounts")):
                    if mount.get("name") == name:
                        _remove(container, "volumeMounts", mount)


@rule("Pod")
def ignore_default_tolerations(pod: Manifest, restore: RestoreContext) -> None:
    """Ignore the tolerations that admission adds, against a manifest never in a cluster."""
    other = restore.counterpart
    if other is None or "uid" in other["metadata"] or "uid" not in pod["metadata"]:
        return
    declared = [
        (t.get("key"), t.get("effect") or "NoExecute") for t in each(other, "spec", "tolerations")
    ]
    for toleration in list(each(pod, "spec", "tolerations")):
        key, effect = toleration.get("key"), toleration.get("effect")
        if key in _TOLERATED_BY_DEFAULT and effect == "NoExecute" and (key, effect) not in declared:
            _remove(pod["spec"], "tolerations", toleration)


@rule("Pod")
def unmerge_label_keys(pod: Manifest, restore: RestoreContext) -> None:
    """Remove the selector expressions that the server appended for a Pod's label keys.

    The server appends them again, and refuses a Pod that has one twice.
    """
    if "uid" not in pod["metadata"]:
        return
    labels = dig(pod, "metadata", "labels") or {}
    known = {*labels, *(dig(restore.counterpart, "metadata", "labels") or ())}
    for term in _terms(pod):
        for field, operator in _MERGED_AS.items():
            for key in (key for key in term.get(field) or () if key in known):
                values = _unmerge(term.get("labelSelector") or {}, key, operator)
                if values and values != [labels.get(key)] and not restore.comparing:
                    restore.warn(
                        f"its label {key} was changed, and {field} now takes the new value"
                    )


def _terms(pod: Manifest) -> Iterator[Manifest]:
    yield from each(pod, "spec", "topologySpreadConstraints")
    for name in ("podAffinity", "podAntiAffinity"):
        affinity = dig(pod, "spec", "affinity", name)
        yield from each(affinity, "requiredDuringSchedulingIgnoredDuringExecution")
        yield from each(
            affinity, "preferredDuringSchedulingIgnoredDuringExecution", "podAffinityTerm"
        )


def _unmerge(selector: Manifest, key: str, operator: str) -> list[str]:
    """Remove the expression that the server appended for a key, and return its values."""
    for expression in reversed(list(each(selector, "matchExpressions"))):
        values: list[str] = expression.get("values") or []
        if (expression.get("key"), expression.get("operator"), len(values)) == (key, operator, 1):
            _remove(selector, "matchExpressions", expression)
            return values
    return []


def _remove(holder: Manifest, field: str, item: Manifest) -> None:
    """Remove an item, and the list with its last one, since the server omits an empty list."""
    holder[field] = [one for one in holder[field] if one is not item]
    if not holder[field]:
        del holder[field]
