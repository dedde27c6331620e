"""Finding the values that a tool replaced before it saved a cluster's objects."""

import re
from typing import Any

from kbackup._kube.manifests import LAST_APPLIED, Manifest, clone, dig, drop, encode, key_of
from kbackup._model.redaction import decoded

# Troubleshoot's mask, and its tokens.
MASK = re.compile(r"\*\*\*(?:HIDDEN|TOKEN_\w+)\*\*\*")

_LENGTH = re.compile(r"[0-9]+ bytes long")
# What a restore does without, since the target sets it or it only describes the object.
_DISPENSABLE = (
    ("metadata", "managedFields"),
    ("metadata", "annotations", LAST_APPLIED),
)
_ASSIGNED = {"Service": (("spec", "clusterIP"), ("spec", "clusterIPs"))}


def without_redactions(manifest: Manifest) -> Manifest | None:
    """Return the object without its masked values, or None if it is not whole without them.

    One that has no such values is returned itself.
    """
    if _is_elided(manifest):
        return None
    if not _is_masked(manifest):
        return manifest
    manifest = clone(manifest)
    for path in (*_DISPENSABLE, *_ASSIGNED.get(key_of(manifest).qualified_kind, ())):
        if _is_masked(dig(manifest, *path)):
            drop(manifest, *path)
    # The rest of the status stays, because it tells that a Job has run, for example.
    if "status" in manifest and not isinstance(manifest["status"], str):
        manifest["status"] = _unmasked(manifest["status"])
    return None if _is_masked(manifest) else manifest


def _is_masked(value: Any) -> bool:
    return bool(MASK.search(encode(value).decode()))


def _unmasked(value: Any) -> Any:
    def is_real(*parts: Any) -> bool:
        return not any(isinstance(part, str) and MASK.search(part) for part in parts)

    if isinstance(value, dict):
        return {name: _unmasked(part) for name, part in value.items() if is_real(name, part)}
    return (
        [_unmasked(part) for part in value if is_real(part)] if isinstance(value, list) else value
    )


def _is_elided(manifest: Manifest) -> bool:
    """Return whether `oc adm inspect`, which must-gather runs, took a credential out."""
    match key_of(manifest).qualified_kind:
        case "Secret":
            texts = map(decoded, (manifest.get("data") or {}).values())
            return any(_LENGTH.fullmatch(text) or MASK.fullmatch(text) for text in texts)
        case "OAuthClient.oauth.openshift.io":
            return bool(
                _LENGTH.search(f"{manifest.get('secret')} {manifest.get('additionalSecrets')}")
            )
        case "Route.route.openshift.io":
            tls = dig(manifest, "spec", "tls")
            return bool(dig(tls, "certificate") and not dig(tls, "key"))
        case "Proxy.config.openshift.io":
            return b":****@" in encode(manifest.get("spec"))
    return False
