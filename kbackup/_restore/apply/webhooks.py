"""Editing a live webhook configuration, probing its webhooks, and naming one that is dead."""

import contextlib
from collections.abc import Callable

from kbackup._base.errors import ClusterError
from kbackup._base.retry import with_retries
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.backends import (
    WEBHOOK_KINDS,
    applies_in,
    dead_webhook_in,
    fails_closed,
    is_called_for,
)
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, clone, dig, each, key_of
from kbackup._kube.patches import json_patch
from kbackup._kube.types.constants import CONFIG_MAPS, NAMESPACES, PODS, SECRETS
from kbackup._restore.apply.owners import on_conflict
from kbackup._restore.apply.writer import Writer, WriteRequest

_POD = {"containers": [{"name": "probe", "image": "probe"}]}
_LABELS = {"kbackup.io/probe": "true"}
_TEMPLATE = {"metadata": {"labels": _LABELS}, "spec": _POD}
_BACKEND = {"service": {"name": "probe", "port": {"number": 80}}}
# The kinds without which a cluster is of no use. A probe is only ever a dry run.
_PROBES: dict[ResourceType, Manifest] = {
    CONFIG_MAPS: {},
    SECRETS: {},
    ResourceType("", "v1", "services", "Service", True): {"spec": {"ports": [{"port": 80}]}},
    PODS: {"spec": _POD},
    ResourceType("apps", "v1", "deployments", "Deployment", True): {
        "spec": {"selector": {"matchLabels": _LABELS}, "template": _TEMPLATE}
    },
    ResourceType("networking.k8s.io", "v1", "ingresses", "Ingress", True): {
        "spec": {"defaultBackend": _BACKEND}
    },
}


def edit_configuration(
    writer: Writer, type: ResourceType, key: Key, edit: Callable[[Manifest], None]
) -> Manifest | None:
    """Patch in what `edit` changes, and leave what a backend writes meanwhile, such as its CA."""

    def attempt() -> Manifest | None:
        if (live := writer.read(type, key)) is None:
            return None
        edit(wanted := clone(live))
        if not (patch := json_patch(live, wanted)):
            return live
        revision = live["metadata"]["resourceVersion"]
        patch.append({"op": "add", "path": "/metadata/resourceVersion", "value": revision})
        return writer.send(WriteRequest("patch", type, key, patch)).manifest

    return with_retries(attempt, on_conflict)


def why_unanswered(client: Client, configuration: Manifest) -> str:
    """Have the API server call each closed webhook, and say which it cannot reach.

    A webhook for none of the common kinds cannot be called, and is taken to answer.
    """
    webhooks = list(filter(fails_closed, each(configuration, "webhooks")))
    namespaces: list[Manifest] = []
    with contextlib.suppress(ApiError):
        namespaces = [each["metadata"] for each in client.all(NAMESPACES)]
    for webhook in webhooks:
        places = (n for n in namespaces if applies_in(webhook, n.get("labels") or {}))
        place = next((n["name"] for n in places if not n.get("deletionTimestamp")), None)
        type = next((t for t in _PROBES if is_called_for(webhook, t.group, t.resource)), None)
        if place is None or type is None:
            continue
        metadata = {"generateName": "probe-", "namespace": place, "labels": _selected_by(webhook)}
        try:
            client.create(type, {"metadata": metadata, **_PROBES[type]}, dryRun="All")
        except ApiError as error:
            if dead_webhook_in(error.message) in (each["name"] for each in webhooks):
                return f"the API server cannot reach its backend ({error.message})"
    return ""


def _selected_by(webhook: Manifest) -> dict[str, str]:
    """Return labels that a webhook's object selector matches."""
    labels = dict(dig(webhook, "objectSelector", "matchLabels") or {})
    for term in each(webhook, "objectSelector", "matchExpressions"):
        if term.get("operator") in ("In", "Exists"):
            labels[term["key"]] = next(iter(term.get("values") or ()), "true")
    return labels


class DeadWebhooks:
    """Adds a dead webhook's configuration, and what to do, to the server's message."""

    def __init__(self, client: Client, catalog: Catalog) -> None:
        self._client, self._catalog = client, catalog
        self._homes: dict[str, Key | None] = {}

    def explained(self, reason: str) -> str:
        if not (name := dead_webhook_in(reason)):
            return reason
        if name not in self._homes:
            self._homes[name] = self._configuration_of(name)
        if key := self._homes[name]:
            advice = f"Repair its backend, or pass --bypass-webhook {key.name}"
            return f"{key} in the target does not answer. {advice}. The server said: {reason}"
        advice = "Ask the cluster's administrator to repair it"
        return (
            f"the webhook {name} in the target does not answer. {advice}. The server said: {reason}"
        )

    def _configuration_of(self, name: str) -> Key | None:
        with contextlib.suppress(ClusterError):
            for type in filter(None, map(self._catalog.named, WEBHOOK_KINDS)):
                for live in self._client.all(type):
                    if any(webhook["name"] == name for webhook in each(live, "webhooks")):
                        return key_of(live)
        return None
