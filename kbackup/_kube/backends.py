"""The Services behind webhooks and APIServices, and which requests a webhook gets."""

import re
from collections.abc import Iterator, Mapping

from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._kube.identity import API_SERVICE, CRD, Key
from kbackup._kube.manifests import Manifest, dig, each, kind_of
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.selectors import Selector

MUTATING = "MutatingWebhookConfiguration.admissionregistration.k8s.io"
VALIDATING = "ValidatingWebhookConfiguration.admissionregistration.k8s.io"
WEBHOOK_KINDS = (MUTATING, VALIDATING)
BACKED_KINDS = (*WEBHOOK_KINDS, API_SERVICE, CRD)
"""The kinds through which the API server calls a Service."""

_SERVICE_PATHS = (
    ("webhooks", "clientConfig", "service"),
    ("spec", "service"),
    ("spec", "conversion", "webhook", "clientConfig", "service"),
)


def service_references(manifest: Manifest) -> Iterator[Manifest]:
    """Yield the references to Services in an object of the BACKED_KINDS."""
    for path in _SERVICE_PATHS if kind_of(manifest) in BACKED_KINDS else ():
        yield from each(manifest, *path)


def backends_of(manifest: Manifest) -> list[Key]:
    """Return the Services that the API server calls because of this object."""
    return list(dict.fromkeys(map(_service_key, service_references(manifest))))


def required_backends(manifest: Manifest) -> list[Key]:
    """Return the Services without which a configuration or an APIService does harm."""
    if kind_of(manifest) == API_SERVICE:
        return backends_of(manifest)
    closed = filter(fails_closed, each(manifest, "webhooks"))
    return list(dict.fromkeys(filter(None, map(backend_of, closed))))


def backend_of(webhook: Manifest) -> Key | None:
    """Return a webhook's Service, or None if it has a URL."""
    return next(map(_service_key, each(webhook, "clientConfig", "service")), None)


def _service_key(reference: Manifest) -> Key:
    return Key.of("Service", reference.get("name", ""), reference.get("namespace", ""))


def fails_closed(webhook: Manifest) -> bool:
    return webhook.get("failurePolicy") != "Ignore"


def pod_labels_of(workload: Manifest) -> dict[str, str]:
    """Return the labels of a workload's Pods, or of a Pod."""
    template = POD_SPEC_PATHS[kind_of(workload)][:-1]
    return dig(workload, *template, "metadata", "labels") or {}


def selects_pods_of(holder: Manifest, workload: Manifest) -> bool:
    """Return whether a Service or a PodDisruptionBudget selects the Pods of a workload."""
    selector = dig(holder, "spec", "selector")
    if selector and holder["kind"] == "Service":
        selector = {"matchLabels": selector}
    return bool(selector) and _matches(selector, pod_labels_of(workload))


def is_called_for(
    webhook: Manifest,
    group: str,
    resource: str,
    operations: tuple[str, ...] = ("CREATE",),
    scope: str = "Namespaced",
) -> bool:
    """Return whether a webhook's rules cover writes of this type."""
    return any(
        {"*", *operations} & {*(rule.get("operations") or ())}
        and {"*", group} & {*(rule.get("apiGroups") or ())}
        and {"*", "*/*", resource} & {*(rule.get("resources") or ())}
        and rule.get("scope", "*") in ("*", scope)
        for rule in each(webhook, "rules")
    )


def dead_webhook_in(message: str) -> str:
    """Return the name of the webhook that a server's message calls dead, or ""."""
    return found[1] if (found := re.search('failed calling webhook "([^"]+)"', message)) else ""


def resources_of(webhooks: list[Manifest]) -> str:
    """Name what some webhooks are called for."""
    covered = {name for rule in each(webhooks, "rules") for name in rule.get("resources") or ()}
    return "any object" if covered & {"*", "*/*"} else some_of(sorted(covered), 3)


def applies_in(webhook: Manifest, namespace_labels: Mapping[str, str]) -> bool:
    return _matches(webhook.get("namespaceSelector"), namespace_labels)


def applies_to(webhook: Manifest, labels: Mapping[str, str]) -> bool:
    """Return whether a webhook selects an object. Its `matchConditions` are taken to hold."""
    return _matches(webhook.get("objectSelector"), labels)


def _matches(selector: Manifest | None, labels: Mapping[str, str]) -> bool:
    try:
        return Selector.from_manifest(selector or {}).matches(labels)
    except UsageError:  # The server refuses such a selector.
        return False
