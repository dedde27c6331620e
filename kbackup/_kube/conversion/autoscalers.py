"""HorizontalPodAutoscalers of v1 and v2beta1, which have some of their fields in annotations."""

import json
from collections.abc import Iterator
from typing import Any

from kbackup._kube.conversion.editing import fill, part, without_unset
from kbackup._kube.manifests import Manifest, dig, drop, each

_PREFIX = "autoscaling.alpha.kubernetes.io/"
METRICS = _PREFIX + "metrics"
STATUS_ANNOTATIONS = (_PREFIX + "conditions", _PREFIX + "current-metrics")

_DEFAULT_UTILIZATION = 80
# Each field that holds a metric's target, with its type and field in v2. The first type counts.
_TARGETS = {
    "targetAverageUtilization": ("Utilization", "averageUtilization"),
    "averageValue": ("AverageValue", "averageValue"),
    "targetValue": ("Value", "value"),
    "targetAverageValue": ("AverageValue", "averageValue"),
}


def from_v1(autoscaler: Manifest) -> None:
    spec = part(autoscaler, "spec")
    metrics = _from_annotation(autoscaler, "metrics") or []
    utilization = spec.pop("targetCPUUtilizationPercentage", None)
    if utilization is not None:
        metrics.append(_cpu_metric(utilization))
    spec["metrics"] = metrics
    drop(autoscaler, "status", "currentCPUUtilizationPercentage")
    from_v2beta1(autoscaler)


def from_v2beta1(autoscaler: Manifest) -> None:
    spec = part(autoscaler, "spec")
    fill(spec, metrics=[_cpu_metric(_DEFAULT_UTILIZATION)])
    for metric in spec["metrics"]:
        for name in ("resource", "containerResource", "pods", "object", "external"):
            for source in each(metric, name):
                _nest_target(source)
    if behavior := _from_annotation(autoscaler, "behavior"):
        spec["behavior"] = _with_json_names(behavior)
    # The controller measures again within seconds.
    drop(autoscaler, "status", "currentMetrics")
    for annotation in STATUS_ANNOTATIONS:
        drop(autoscaler, "metadata", "annotations", annotation)


def is_same_annotation(name: str, first: Any, second: Any) -> bool:
    """Return whether two values of an annotation hold the same fields of an autoscaler.

    Each release writes the fields that it knows, and `null` for those that are not set.
    """
    if name not in (METRICS, _PREFIX + "behavior"):
        return False
    one, other = (_with_json_names(_parsed(str(text))) for text in (first, second))
    return one is not None and bool(one == other)


def clear_unused_values(autoscaler: Manifest) -> None:
    """Remove the target value of each object metric that goes by its average.

    Servers before 1.23 show it as 0, which no server takes. The older versions cannot leave it
    out, so there it repeats the average.
    """
    for target in each(autoscaler, "spec", "metrics", "object", "target"):
        if target.get("type") == "AverageValue":
            target.pop("value", None)
    _repeat_averages(dig(autoscaler, "spec", "metrics"))
    annotations = autoscaler["metadata"].get("annotations") or {}
    metrics = _parsed(annotations.get(METRICS))
    if _repeat_averages(metrics):
        annotations[METRICS] = json.dumps(metrics, separators=(",", ":"))


def references(autoscaler: Manifest) -> Iterator[Manifest]:
    """Yield an autoscaler's references to its workload and to the objects that it measures.

    A change to one takes effect, also where the metrics are in an annotation.
    """
    yield from each(autoscaler, "spec", "scaleTargetRef")
    field = "target" if autoscaler["apiVersion"].endswith("/v2beta1") else "describedObject"
    yield from each(autoscaler, "spec", "metrics", "object", field)
    annotations = autoscaler["metadata"].get("annotations") or {}
    metrics = _parsed(annotations.get(METRICS))
    yield from each(metrics, "object", "target")
    if metrics != _parsed(annotations.get(METRICS)):
        annotations[METRICS] = json.dumps(metrics, separators=(",", ":"))


def _repeat_averages(metrics: Any) -> bool:
    averaged = [source for source in each(metrics, "object") if source.get("averageValue")]
    zeros = [source for source in averaged if source.get("targetValue") in (0, "0")]
    for source in zeros:
        source["targetValue"] = source["averageValue"]
    return bool(zeros)


def _cpu_metric(utilization: int) -> Manifest:
    return {
        "type": "Resource",
        "resource": {"name": "cpu", "targetAverageUtilization": utilization},
    }


def _nest_target(source: Manifest) -> None:
    if "target" in source:
        source["describedObject"] = source.pop("target")
    if "metricName" in source:
        selector = source.pop("selector", None) or source.pop("metricSelector", None)
        source["metric"] = without_unset(name=source.pop("metricName"), selector=selector)
    target: Manifest = {}
    for old, (type, new) in _TARGETS.items():
        if (value := source.pop(old, None)) is not None:
            target = {"type": type, new: value} | target
    source["target"] = target


def _from_annotation(autoscaler: Manifest, name: str) -> Any:
    return _parsed(drop(autoscaler, "metadata", "annotations", _PREFIX + name))


def _parsed(annotation: str | None) -> Any:
    """Return the JSON in an annotation. A server too ignores one that is not JSON."""
    try:
        return json.loads(annotation or "null")
    except ValueError:
        return None


def _with_json_names(value: Any) -> Any:
    """Respell the fields of the behavior annotation, which has Go's capitalised names."""
    if isinstance(value, list):
        return [_with_json_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name[:1].lower() + name[1:]: _with_json_names(v) for name, v in value.items()}
    return without_unset(**fields)
