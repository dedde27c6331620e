"""cert-manager: a valid certificate is not ordered again."""

from kbackup.rules import Manifest, RestoreContext, dig, each, rule

_CERTIFICATE = "Certificate.cert-manager.io"
_WORKING_LABELS = ("acme.cert-manager.io/http01-solver", "cert-manager.io/next-private-key")
_ISSUER_ANNOTATIONS = (
    "cert-manager.io/issuer",
    "cert-manager.io/cluster-issuer",
    "kubernetes.io/tls-acme",
)


@rule("CertificateRequest.cert-manager.io", "*.acme.cert-manager.io", stage="select")
def skip_requests(_: Manifest, restore: RestoreContext) -> None:
    """Without its status it would be sent to the issuer again, and a stale one blocks renewal."""
    restore.skip("it is one step of an earlier issuance")


@rule(
    "Secret",
    "Service",
    "Pod",
    "Ingress.networking.k8s.io",
    "HTTPRoute.gateway.networking.k8s.io",
    stage="select",
)
def skip_working_objects(manifest: Manifest, restore: RestoreContext) -> None:
    if any(dig(manifest, "metadata", "labels", label) == "true" for label in _WORKING_LABELS):
        restore.skip("it belongs to an issuance that was under way")


@rule(
    "*.admissionregistration.k8s.io",
    "*.apiextensions.k8s.io",
    "*.apiregistration.k8s.io",
    stage="rewrite",
)
def map_ca_source(manifest: Manifest, restore: RestoreContext) -> None:
    annotations = manifest["metadata"].get("annotations") or {}
    for name in annotations.keys() & {
        "cert-manager.io/inject-ca-from",
        "cert-manager.io/inject-ca-from-secret",
    }:
        namespace, slash, source = annotations[name].partition("/")
        if restore.namespace(namespace) != namespace:
            annotations[name] = restore.namespace(namespace) + slash + source
            restore.note(f"its CA is injected from {annotations[name]}")


@rule(_CERTIFICATE)
def follow_secret_and_issuer(certificate: Manifest, restore: RestoreContext) -> None:
    secret = dig(certificate, "spec", "secretName") or ""
    restore.needs("Secret", secret, required=True)
    for issuer in each(certificate, "spec", "issuerRef"):
        kind = f"{issuer.get('kind') or 'Issuer'}.{issuer.get('group') or 'cert-manager.io'}"
        restore.needs(kind, issuer.get("name", ""))
    if restore.comparing:
        return
    found = restore.live("Secret", secret) or restore.saved("Secret", secret)
    issued_for = dig(found, "metadata", "annotations", "cert-manager.io/certificate-name")
    if issued_for not in (None, certificate["metadata"]["name"]):
        restore.warn(f"its Secret {secret} was issued for {issued_for}, so it will be issued again")
    elif restore.selected("Secret", secret) or restore.live("Secret", secret):
        restore.note(f"it follows its Secret {secret}, so it need not be issued again")
    elif not restore.may_read("Secret", secret):
        restore.warn(f"unless its Secret {secret} exists, it will be issued again")
    else:
        restore.warn(
            f"its Secret {secret} is neither live nor restored, so it will be issued again"
        )


@rule("Issuer.cert-manager.io")
def follow_keys(issuer: Manifest, restore: RestoreContext) -> None:
    """Without its key, an ACME issuer would register a new account."""
    for name in (
        dig(issuer, "spec", "acme", "privateKeySecretRef", "name"),
        dig(issuer, "spec", "ca", "secretName"),
    ):
        if name:
            restore.needs("Secret", name)
            restore.note(f"it follows its key {name}")


@rule("Ingress.networking.k8s.io", "Gateway.gateway.networking.k8s.io")
def follow_certificates(manifest: Manifest, restore: RestoreContext) -> None:
    """Otherwise cert-manager would make its own Certificate first."""
    if any(dig(manifest, "metadata", "annotations", name) for name in _ISSUER_ANNOTATIONS):
        for tls in each(manifest, "spec", "tls"):
            restore.needs(_CERTIFICATE, tls.get("secretName", ""))
        for reference in each(manifest, "spec", "listeners", "tls", "certificateRefs"):
            restore.needs(_CERTIFICATE, reference.get("name", ""))
        restore.note("it follows its Certificates")
