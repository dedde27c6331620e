"""Webhook configurations of v1beta1, whose defaults were more lenient."""

from kbackup._kube.conversion.editing import fill, kept_defaults
from kbackup._kube.manifests import Manifest, each

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def from_v1beta1(configuration: Manifest) -> list[str]:
    filled = []
    for webhook in each(configuration, "webhooks"):
        filled += fill(
            webhook,
            failurePolicy="Ignore",
            matchPolicy="Exact",
            timeoutSeconds=30,
            sideEffects="Unknown",
            admissionReviewVersions=["v1beta1"],
        )
    return kept_defaults(filled)


def why_refused(configuration: Manifest) -> str:
    """Return why v1 cannot take a configuration, or ""."""
    for webhook in each(configuration, "webhooks"):
        if (effects := webhook.get("sideEffects")) in ("Unknown", "Some"):
            return (
                f"its webhook {webhook.get('name')} has sideEffects: {effects}, which only v1beta1 "
                "allowed. If a dry run may call that webhook, set sideEffects to None or "
                "NoneOnDryRun with a --transform"
            )
    return ""
