"""Choosing the target's own webhooks to relax, and warning of those that are dead."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._kube.backends import (
    MUTATING,
    WEBHOOK_KINDS,
    applies_in,
    backend_of,
    fails_closed,
    is_called_for,
)
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, each, key_of
from kbackup._model.relaxed_webhooks import BYPASSED, relaxed_in
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.backend_types import BackendPlan
from kbackup._restore.plan.steps.outlook import Outlook
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs


class Bypass(NamedTuple):
    """The live configurations that a run relaxes, and those that a killed run has left so."""

    wanted: set[Key]
    left: set[Key]
    warnings: list[str]


def plan_bypass(live: Mapping[Key, Manifest], outlook: Outlook, options: RestoreOptions) -> Bypass:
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


def _bypass(live: Mapping[Key, Manifest], names: tuple[str, ...]) -> Bypass:
    wanted = {key for key, each in live.items() if not _names_of(each).isdisjoint(names)}
    left = {key for key, each in live.items() if relaxed_in(each, BYPASSED)}
    warnings = [
        f"{key} is bypassed: it fails open during this run, and is then put back."
        + (" Pods that start while it is down are not mutated." * (key.qualified_kind == MUTATING))
        for key in sorted(wanted)
    ]
    warnings += [
        f"An earlier run was stopped while it bypassed {key}. This run puts it back."
        for key in sorted(left - wanted)
    ]
    return Bypass(wanted, left, warnings)


def _names_of(configuration: Manifest) -> set[str]:
    webhooks = (webhook["name"] for webhook in each(configuration, "webhooks"))
    return {configuration["metadata"]["name"], *webhooks}


def _about_dead(configuration: Manifest, outlook: Outlook) -> Iterator[str]:
    """Warn if a live webhook has no Service, and would be asked about the plan's writes."""
    key = key_of(configuration)
    for webhook in filter(fails_closed, each(configuration, "webhooks")):
        places = [
            (type.id, namespace)
            for type, namespace in outlook.places
            if namespace and is_called_for(webhook, type.group, type.resource, ("CREATE", "UPDATE"))
        ]
        if not (places and (service := backend_of(webhook)) and outlook.is_missing(service)):
            continue
        if covered := {
            id for id, ns in places if applies_in(webhook, outlook.namespace_labels(ns))
        }:
            yield (
                f"{key} will refuse writes of {some_of(sorted(covered), 3)}, because its "
                f"{service} does not exist. Pass --bypass-webhook {key.name}."
            )
            return
