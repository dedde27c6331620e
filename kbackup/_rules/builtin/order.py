"""Which objects wait for which."""

import re

from kbackup._kube.backends import WEBHOOK_KINDS
from kbackup._kube.identity import API_SERVICE, CRD
from kbackup._kube.references import POD_SPEC_PATHS, REFERRING_KINDS, references
from kbackup._model.relaxed_webhooks import AWAITING, BYPASSED, close
from kbackup.rules import Manifest, Phase, RestoreContext, dig, each, rule

_WORKLOAD_COUNT = re.compile(r"count/(?:replicationcontrollers|.+\..+)|replicationcontrollers")


@rule("Namespace", CRD)
def define_first(_: Manifest, restore: RestoreContext) -> None:
    restore.phase = Phase.DEFINITIONS
    restore.never_replace("deleting it would delete everything in it")


@rule(CRD)
def wait_until_served(_: Manifest, restore: RestoreContext) -> None:
    restore.wait_until(_is_established, "established")


def _is_established(definition: Manifest) -> bool:
    conditions = each(definition, "status", "conditions")
    return any((c.get("type"), c.get("status")) == ("Established", "True") for c in conditions)


@rule(*POD_SPEC_PATHS, "HorizontalPodAutoscaler.autoscaling")
def run_after_limits(_: Manifest, restore: RestoreContext) -> None:
    """Write workloads after quotas and LimitRanges, but bare Pods before them.

    A bare Pod was admitted once, and a LimitRange would now alter or refuse it.
    """
    restore.phase = Phase.BARE_PODS if restore.source.kind == "Pod" else Phase.WORKLOADS


@rule("ResourceQuota", "LimitRange")
def limit_after_passive_objects(_: Manifest, restore: RestoreContext) -> None:
    restore.phase = Phase.LIMITS


@rule("ResourceQuota")
def put_quota_in_force(quota: Manifest, restore: RestoreContext) -> None:
    """Wait until a quota is in force, or write it last if a workload count was over its limit.

    A quota holds nothing back until its controller has counted.
    """
    restore.wait_until(lambda live: dig(live, "status", "hard"), "in force")
    hard, used = dig(quota, "status", "hard") or {}, dig(quota, "status", "used") or {}
    if restore.comparing:
        return
    for name in filter(_WORKLOAD_COUNT.fullmatch, hard):
        numbers = str(hard[name]), str(used.get(name))
        if all(map(str.isdecimal, numbers)) and int(numbers[1]) > int(numbers[0]):
            restore.phase = Phase.ADMISSION
            restore.warn(f"it comes last, because {name} was already over its limit")


@rule("*.admissionregistration.k8s.io", API_SERVICE)
def guard_last(_: Manifest, restore: RestoreContext) -> None:
    """Write admission objects and APIServices last.

    Until their backends run, they refuse every request.
    """
    restore.phase = Phase.ADMISSION


@rule("*PolicyBinding.admissionregistration.k8s.io")
def bind_after_policy(binding: Manifest, restore: RestoreContext) -> None:
    policy = restore.source.qualified_kind.replace("Binding", "")
    restore.needs(policy, dig(binding, "spec", "policyName") or "")


@rule(API_SERVICE)
def serve_before_its_objects(service: Manifest, restore: RestoreContext) -> None:
    restore.provides(f"*.{dig(service, 'spec', 'group')}")


@rule(*WEBHOOK_KINDS, stage="rewrite")
def spell_out_old_failure_policy(configuration: Manifest, restore: RestoreContext) -> None:
    """Give a v1beta1 webhook its default policy, which is the opposite of v1's."""
    if configuration["apiVersion"].endswith("/v1beta1"):
        for webhook in each(configuration, "webhooks"):
            webhook.setdefault("failurePolicy", "Ignore")


@rule(*WEBHOOK_KINDS)
def see_relaxed_webhooks_as_closed(configuration: Manifest, restore: RestoreContext) -> None:
    """A backup taken during a restore must not keep a webhook open. A diff shows the truth."""
    if restore.side != "stored":
        close(configuration, BYPASSED)
        close(configuration, AWAITING)


@rule(*REFERRING_KINDS)
def follow_references(manifest: Manifest, restore: RestoreContext) -> None:
    for target, _, _ in references(restore.source.qualified_kind, manifest):
        restore.needs(target.qualified_kind, target.name)
