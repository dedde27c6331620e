"""Certificates and CA bundles that each cluster issues for itself."""

from kbackup.rules import Manifest, RestoreContext, drop, each, rule
from kbackup_plugins.openshift._fields import annotations, labels

_PREFIXES = ("service.alpha.openshift.io", "service.beta.openshift.io")
# For each kind, the mappings that are given a caBundle.
_CLIENT_CONFIGS = {
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io": ("webhooks", "clientConfig"),
    "MutatingWebhookConfiguration.admissionregistration.k8s.io": ("webhooks", "clientConfig"),
    "APIService.apiregistration.k8s.io": ("spec",),
    "CustomResourceDefinition.apiextensions.k8s.io": (
        "spec",
        "conversion",
        "webhook",
        "clientConfig",
    ),
}


@rule("Secret", stage="select")
def skip_serving_certificates(secret: Manifest, restore: RestoreContext) -> None:
    if any(f"{prefix}/originating-service-name" in annotations(secret) for prefix in _PREFIXES):
        restore.skip("the service CA issues it again")


@rule("ConfigMap", stage="select")
def skip_service_ca(_: Manifest, restore: RestoreContext) -> None:
    if restore.source.name == "openshift-service-ca.crt":
        restore.skip("every project is given its own")


@rule("Service")
def drop_signer_marks(service: Manifest, _: RestoreContext) -> None:
    for prefix in _PREFIXES:
        for name in ("signed-by", "generation-error", "generation-error-num"):
            drop(service, "metadata", "annotations", f"{prefix}/serving-cert-{name}")


@rule("ConfigMap")
def drop_injected_files(config: Manifest, restore: RestoreContext) -> None:
    """Drop the old cluster's bundles, which a Pod that starts early would go on trusting."""
    files = []
    if _asks_for(config, "inject-cabundle", "inject-vulnerable-legacy-cabundle"):
        files.append("service-ca.crt")
        if annotations(config).get("openshift.io/owning-component") == "service-ca":
            for name in ("owning-component", "description"):
                drop(config, "metadata", "annotations", f"openshift.io/{name}")
    if labels(config).get("config.openshift.io/inject-trusted-cabundle") == "true":
        files.append("ca-bundle.crt")
    for name in files:
        if drop(config, "data", name):
            restore.note(f"the cluster injects its own {name}")
    if files and not config.get("data"):
        drop(config, "data")


@rule(*_CLIENT_CONFIGS)
def drop_injected_bundles(manifest: Manifest, restore: RestoreContext) -> None:
    # Of these kinds, only APIServices may ask with the alpha annotation.
    prefixes = _PREFIXES if restore.source.kind == "APIService" else _PREFIXES[1:]
    if _asks_for(manifest, "inject-cabundle", prefixes=prefixes):
        for config in each(manifest, *_CLIENT_CONFIGS[restore.source.qualified_kind]):
            if drop(config, "caBundle"):
                restore.note("the service CA injects its own bundle")


def _asks_for(manifest: Manifest, *names: str, prefixes: tuple[str, ...] = _PREFIXES) -> bool:
    marks = annotations(manifest)
    values = (marks.get(f"{prefix}/{name}") for prefix in prefixes for name in names)
    return bool(marks) and any(str(value).lower() == "true" for value in values)
