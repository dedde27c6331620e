"""Making the workloads that use a database wait until its dump is loaded."""

import base64
import re
from collections.abc import Iterator

from msgspec.structs import replace

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, encode
from kbackup._kube.references import POD_SPEC_PATHS, references
from kbackup._restore.plan.steps.protocol import Decisions
from kbackup._restore.types import Create, Decision, following
from kbackup._rules.lookups import Lookup
from kbackup._volumes.users import pod_template
from kbackup.rules import Phase

_START_PODS = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")
_SETTINGS = ("ConfigMap", "Secret")


def waiting_for(database: Decision, decided: Decisions, saved: Lookup) -> Iterator[Decision]:
    """Yield the new workloads beside a database that name one of its Services, made to wait.

    An application that started on the empty database would set it up anew, and take writes.
    """
    source = database.candidate.entry.key
    labels = _pod_labels(saved.get(source), source)
    services = [s for s in saved.all("Service", source.namespace) if _selects(s, labels)]
    if not services:
        return
    names = "|".join(re.escape(each["metadata"]["name"]) for each in services)
    mention = re.compile(rf"(?<![\w-])(?:{names})(?![\w-])".encode())
    for key, decision in decided.items():
        is_beside = key.namespace == source.namespace and key.kind in _START_PODS
        if (
            not (is_beside and isinstance(decision, Create))
            or key.qualified_kind not in POD_SPEC_PATHS
        ):
            continue
        manifest = saved.get(key) or {}
        if key == source or any(_selects(each, _pod_labels(manifest, key)) for each in services):
            continue
        if any(map(mention.search, _settings_of(manifest, key, saved))):
            # It goes last, so that a long load holds up nothing else.
            phase = max(decision.relations.phase, Phase.INJECTED_WORKLOADS)
            late = replace(decision, relations=replace(decision.relations, phase=phase))
            yield following(late, [database.key])


def _pod_labels(manifest: Manifest | None, key: Key) -> Manifest:
    if manifest is None or key.qualified_kind not in POD_SPEC_PATHS:
        return {}
    return dig(pod_template(manifest), "metadata", "labels") or {}


def _selects(service: Manifest, labels: Manifest) -> bool:
    selector = dig(service, "spec", "selector")
    return bool(selector) and selector.items() <= labels.items()


def _settings_of(manifest: Manifest, key: Key, saved: Lookup) -> Iterator[bytes]:
    """Yield the texts from which a workload's containers may learn an address."""
    spec = pod_template(manifest).get("spec") or {}
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        values = [variable.get("value") for variable in container.get("env") or ()]
        yield encode([container.get("command"), container.get("args"), values])
    for target in {each.target for each in references(key.qualified_kind, manifest)}:
        data = dig(saved.get(target), "data") if target.kind in _SETTINGS else None
        for value in (data or {}).values():
            yield base64.b64decode(value) if target.kind == "Secret" else value.encode()
