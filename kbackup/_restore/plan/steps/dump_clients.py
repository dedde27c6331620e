"""Finding the clients of a database, which must not write to it while its dump is loaded."""

import base64
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, encode, key_of
from kbackup._kube.references import POD_SPEC_PATHS, references
from kbackup._restore.plan.steps.protocol import Decisions
from kbackup._restore.types import Create, Decision, following
from kbackup._rules.lookups import Lookup
from kbackup._volumes.dumps.pods import is_running, is_staying, workload_of
from kbackup._volumes.users import pod_template
from kbackup.rules import Phase

_START_PODS = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")
_SETTINGS = ("ConfigMap", "Secret")
_EXPOSED = ("LoadBalancer", "NodePort")


def waiting_for(database: Decision, decided: Decisions, saved: Lookup) -> Iterator[Decision]:
    """Yield the new workloads beside a database that name one of its Services, made to wait.

    An application that started on the empty database would set it up anew, and take writes.
    """
    source = database.candidate.entry.key
    services = _services_of([_pod_labels(saved.get(source), source)], source.namespace, saved)
    if not services:
        return
    for key, decision in decided.items():
        is_beside = key.namespace == source.namespace and key.kind in _START_PODS
        if (
            not (is_beside and isinstance(decision, Create))
            or key.qualified_kind not in POD_SPEC_PATHS
        ):
            continue
        if key != source and _is_client(saved.get(key) or {}, key, services, saved):
            # It goes last, so that a long load holds up nothing else.
            phase = max(decision.relations.phase, Phase.INJECTED_WORKLOADS)
            late = replace(decision, relations=replace(decision.relations, phase=phase))
            yield following(late, [database.key])


def running_clients(database: Iterable[Manifest], live: Lookup) -> list[str]:
    """Name what may be writing to these Pods: a workload beside them, or anyone outside."""
    labels = {key_of(pod): _pod_labels(pod, key_of(pod)) for pod in database}
    namespace = next(iter(labels)).namespace
    if not (services := _services_of(list(labels.values()), namespace, live)):
        return []
    pods = (pod for pod in live.all("Pod", namespace) if is_running(pod) and is_staying(pod))
    clients = {workload_of(pod) for pod in pods if _is_client(pod, key_of(pod), services, live)}
    exposed = (key_of(each).name for each in services if dig(each, "spec", "type") in _EXPOSED)
    return [
        *(f"the {each.kind} {each.name}" for each in sorted(clients)),
        *(f"anyone who reaches the Service {name} from outside" for name in exposed),
    ]


def _services_of(labels: list[Manifest], namespace: str, objects: Lookup) -> list[Manifest]:
    services = objects.all("Service", namespace)
    return [service for service in services if any(_selects(service, own) for own in labels)]


def _is_client(workload: Manifest, key: Key, services: list[Manifest], objects: Lookup) -> bool:
    """Return whether a workload names one of a database's Services, and is not behind one."""
    if any(_selects(each, _pod_labels(workload, key)) for each in services):
        return False
    names = "|".join(re.escape(each["metadata"]["name"]) for each in services)
    mention = re.compile(rf"(?<![\w-])(?:{names})(?![\w-])".encode())
    return any(map(mention.search, _settings_of(workload, key, objects)))


def _pod_labels(manifest: Manifest | None, key: Key) -> Manifest:
    if manifest is None or key.qualified_kind not in POD_SPEC_PATHS:
        return {}
    return dig(pod_template(manifest), "metadata", "labels") or {}


def _selects(service: Manifest, labels: Manifest) -> bool:
    selector = dig(service, "spec", "selector")
    return bool(selector) and selector.items() <= labels.items()


def _settings_of(manifest: Manifest, key: Key, objects: Lookup) -> Iterator[bytes]:
    """Yield the texts from which a workload's containers may learn an address."""
    spec = pod_template(manifest).get("spec") or {}
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        values = [variable.get("value") for variable in container.get("env") or ()]
        yield encode([container.get("command"), container.get("args"), values])
    for target in {each.target for each in references(key.qualified_kind, manifest)}:
        data = dig(objects.get(target), "data") if target.kind in _SETTINGS else None
        for value in (data or {}).values():
            yield base64.b64decode(value) if target.kind == "Secret" else value.encode()
