"""Choosing the target's own webhooks to relax, and warning of those that are dead."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._cluster.errors import ApiError
from kbackup._kube.backends import (
    MUTATING,
    WEBHOOK_KINDS,
    applies_in,
    backend_of,
    backends_of,
    dead_webhook_in,
    fails_closed,
    is_called_for,
    required_backends,
)
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, each, key_of
from kbackup._model.relaxed_webhooks import BYPASSED, relaxed_in
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.backend_types import BackendPlan
from kbackup._restore.plan.steps.outlook import Outlook
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision


class BypassChoice(NamedTuple):
    """The live configurations that a run relaxes, and those that a killed run has left so."""

    wanted: set[Key]
    left: set[Key]
    warnings: list[str]


def plan_bypass(
    live: Mapping[Key, Manifest], outlook: Outlook, options: RestoreOptions
) -> BypassChoice:
    """Resolve `--bypass-webhook`, which takes the name of a configuration or of its webhook."""
    names = {key: _names_of(configuration) for key, configuration in live.items()}
    known = {name for own in names.values() for name in own}
    for name in sorted({*options.bypass_webhooks} - known):
        raise UsageError(
            f"No webhook {name!r} to bypass, among those that you may list in the target."
            f"{suggestion(name, known)}"
        )
    bypass = _bypass(live, options.bypass_webhooks)
    others = (configuration for key, configuration in live.items() if key not in bypass.wanted)
    bypass.warnings.extend(text for each in others for text in _about_dead(each, outlook))
    return bypass


def bypass_for_undo(
    earlier: tuple[str, ...], decisions: Decisions, inputs: PlanInputs
) -> PlanChanges:
    """Relax what the undo or its restore names. The restore's webhooks may be gone by now."""
    outlook = Outlook(decisions, inputs)
    live = {key_of(each): each for kind in WEBHOOK_KINDS for each in outlook.all_live(kind)}
    plan_bypass(live, outlook, inputs.options)
    wanted, left, warnings = _bypass(live, (*inputs.options.bypass_webhooks, *earlier))
    plan = BackendPlan(bypassed=wanted, left_bypassed=left)
    return PlanChanges(warnings=warnings, backends=plan)


def _bypass(live: Mapping[Key, Manifest], names: tuple[str, ...]) -> BypassChoice:
    wanted = {key for key, each in live.items() if not _names_of(each).isdisjoint(names)}
    # A backend that is down is down for each of its configurations.
    down = {service for key in wanted for service in backends_of(live[key])}
    wanted |= {key for key, each in live.items() if down.intersection(required_backends(each))}
    left = {key for key, each in live.items() if relaxed_in(each, BYPASSED)}
    warnings = [
        f"{key} is bypassed: it fails open during this run, and is then put back."
        + (" Pods that start while it is down are not mutated." * (key.qualified_kind == MUTATING))
        for key in sorted(wanted)
    ]
    warnings += [
        f"An earlier run was stopped while it bypassed {key}. Applying this plan puts it back."
        for key in sorted(left - wanted)
    ]
    return BypassChoice(wanted, left, warnings)


def _names_of(configuration: Manifest) -> set[str]:
    webhooks = (webhook["name"] for webhook in each(configuration, "webhooks"))
    return {configuration["metadata"]["name"], *webhooks}


def _about_dead(configuration: Manifest, outlook: Outlook) -> Iterator[str]:
    """Warn if a live webhook has no Service, and would be asked about the plan's writes."""
    key = key_of(configuration)
    for webhook in filter(fails_closed, each(configuration, "webhooks")):
        places = [place for place in outlook.places if _covers(webhook, place[0])]
        if not (places and (service := backend_of(webhook)) and outlook.is_missing(service)):
            continue
        if covered := {
            type.id
            for type, namespace in places
            if not namespace or applies_in(webhook, outlook.namespace_labels(namespace))
        }:
            yield (
                f"{key} will refuse writes of {some_of(sorted(covered), 3)}, because its "
                f"{service} does not exist. Pass --bypass-webhook {key.name}."
            )
            return


def _covers(webhook: Manifest, type: ResourceType) -> bool:
    # A Namespace is selected by its own labels, and no webhook is asked about a webhook.
    if type.id == "namespaces" or type.qualified_kind in WEBHOOK_KINDS:
        return False
    scope = "Namespaced" if type.namespaced else "Cluster"
    return is_called_for(webhook, type.group, type.resource, ("CREATE", "UPDATE"), scope)


def blocked_services(
    others: Mapping[Key, Manifest], outlook: Outlook, inputs: PlanInputs
) -> Iterator[Decision]:
    """Fail the new Services if a dead webhook is asked about their addresses.

    The server creates an IPAddress for each. If that is refused, it tries one address after
    another until the request times out, and never names the webhook.
    """
    services = [each for each in outlook.writes("Service") if isinstance(each, Create)]
    type = inputs.engine.inputs.live.catalog.by_id("ipaddresses.networking.k8s.io")
    if not (services and type):
        return
    homes = {
        webhook["name"]: key
        for key, configuration in others.items()
        for webhook in each(configuration, "webhooks")
        if fails_closed(webhook) and _covers(webhook, type)
    }
    parent = {"resource": "services", "namespace": "default", "name": "probe"}
    probe = {"metadata": {"name": "192.0.2.1"}, "spec": {"parentRef": parent}}
    try:
        if homes:
            inputs.client.create(type, probe, dryRun="All")
    except ApiError as error:
        if key := homes.get(dead_webhook_in(error.message)):
            reason = (
                f"it could get no address, because {key} in the target does not answer. Repair "
                f"its backend, or pass --bypass-webhook {key.name}"
            )
            with_address = (d for d, p in outlook.prepared(services) if _needs_address(p.body))
            yield from (each.failed(reason, "dependency") for each in with_address)


def _needs_address(service: Manifest) -> bool:
    spec = service.get("spec") or {}
    return spec.get("clusterIP") != "None" and spec.get("type") != "ExternalName"
