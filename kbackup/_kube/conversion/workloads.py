"""Workloads from before apps/v1, which had other defaults and needed no selector."""

from kbackup._kube.conversion.editing import fill, kept_defaults, part
from kbackup._kube.manifests import Manifest, dig, drop

ROLLBACK = "deprecated.deployment.rollback.to"

# How apps/v1 says "no deadline" and "keep every revision".
_UNLIMITED = 2**31 - 1


def select_template_labels(workload: Manifest) -> list[str]:
    """Default the selector, and the workload's own labels, to those of its template."""
    labels = dig(workload, "spec", "template", "metadata", "labels")
    if not labels:
        return []
    if not workload["metadata"].get("labels"):
        workload["metadata"]["labels"] = dict(labels)
    if fill(workload["spec"], selector={"matchLabels": dict(labels)}):
        return ["its selector is its template's labels"]
    return []


def deployment_from_extensions(deployment: Manifest) -> list[str]:
    spec = part(deployment, "spec")
    filled = fill(spec, progressDeadlineSeconds=_UNLIMITED, revisionHistoryLimit=_UNLIMITED)
    strategy = part(spec, "strategy")
    fill(strategy, type="RollingUpdate")
    if strategy["type"] == "RollingUpdate":
        filled += fill(part(strategy, "rollingUpdate"), maxSurge=1, maxUnavailable=1)
    _annotate_rollback(deployment)
    return select_template_labels(deployment) + kept_defaults(filled)


def deployment_from_v1beta1(deployment: Manifest) -> list[str]:
    filled = fill(part(deployment, "spec"), revisionHistoryLimit=2)
    _annotate_rollback(deployment)
    return select_template_labels(deployment) + kept_defaults(filled)


def daemon_set_from_extensions(daemon_set: Manifest) -> list[str]:
    if generation := drop(daemon_set, "spec", "templateGeneration"):
        _annotate(daemon_set, "deprecated.daemonset.template.generation", generation)
    return select_template_labels(daemon_set) + _update_on_delete(daemon_set)


def stateful_set_from_v1beta1(stateful_set: Manifest) -> list[str]:
    return select_template_labels(stateful_set) + _update_on_delete(stateful_set)


def _update_on_delete(workload: Manifest) -> list[str]:
    if fill(part(part(workload, "spec"), "updateStrategy"), type="OnDelete"):
        return ["it keeps the old default update strategy, OnDelete"]
    return []


def _annotate_rollback(deployment: Manifest) -> None:
    """Move a rollback that was asked for to where today's controller looks for it."""
    if (rollback := drop(deployment, "spec", "rollbackTo")) is not None:
        _annotate(deployment, ROLLBACK, rollback.get("revision") or 0)


def _annotate(workload: Manifest, name: str, number: int) -> None:
    part(workload["metadata"], "annotations")[name] = str(number)
