"""What the server keeps in an existing object, but refuses in a new one."""

import re

from kbackup.rules import Manifest, RestoreContext, dig, drop, rule

_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
_ZONE_IN_SCHEDULE = re.compile(r"(?:CRON_)?TZ=(?P<timeZone>\S+)\s+(?P<schedule>.+)")


@rule("Ingress.networking.k8s.io")
def annotate_class_afterwards(ingress: Manifest, restore: RestoreContext) -> None:
    """Set an Ingress's saved class annotation after the create.

    Only a create is refused for an annotation that contradicts `ingressClassName`.
    """
    annotated = dig(ingress, "metadata", "annotations", _CLASS_ANNOTATION)
    named = dig(ingress, "spec", "ingressClassName")
    if restore.comparing or annotated is None or named is None:
        return
    ingress["metadata"]["annotations"][_CLASS_ANNOTATION] = named
    restore.patch_afterwards({"metadata": {"annotations": {_CLASS_ANNOTATION: annotated}}})
    restore.on_refusal(_withhold_class_annotation)
    if annotated != named:
        restore.note("its class annotation differs from its class, and is set after the create")


def _withhold_class_annotation(ingress: Manifest, message: str) -> str | None:
    """Drop the class annotation if the server refused it, and return a warning.

    Older servers refuse it even if it agrees with `ingressClassName`.
    """
    if _CLASS_ANNOTATION in message and drop(ingress, "metadata", "annotations", _CLASS_ANNOTATION):
        return "the server takes its class annotation only after the create"
    return None


@rule("CronJob.batch")
def move_time_zone_out_of_schedule(cron_job: Manifest, restore: RestoreContext) -> None:
    """Move `TZ=` from the schedule to `timeZone`, if refused or if the counterpart has it so.

    Newer servers refuse `TZ=` in a new schedule, and older ones lack `timeZone`.
    """
    moved = _split_schedule(cron_job)
    if moved and moved.items() <= (dig(restore.counterpart, "spec") or {}).items():
        cron_job["spec"] |= moved
    if moved:
        restore.on_refusal(_move_refused_time_zone)


def _move_refused_time_zone(cron_job: Manifest, message: str) -> str | None:
    moved = _split_schedule(cron_job)
    if not (moved and "spec.schedule" in message and "timeZone" in message):
        return None
    cron_job["spec"] |= moved
    return f"the server refuses a time zone in a schedule, so {moved['timeZone']} is its timeZone"


def _split_schedule(cron_job: Manifest) -> dict[str, str]:
    found = _ZONE_IN_SCHEDULE.fullmatch(str(dig(cron_job, "spec", "schedule")))
    return found.groupdict() if found else {}
