"""Getting a kubeconfig user's current credential."""

import base64
import json
import os
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

from kbackup._base.errors import ClusterError
from kbackup._base.text import decode_text
from kbackup._cluster.kubeconfig import KubeContext, pem, read_credential

# The kubelet rotates token files well before they expire; client-go rereads them as often.
_REREAD_SECONDS = 60


@dataclass(frozen=True)
class Credential:
    """An Authorization header, a client certificate and key, or both, and when they expire."""

    authorization: str | None = field(default=None, repr=False)
    certificate: tuple[bytes, bytes] | None = field(default=None, repr=False)
    expires: float = float("inf")


def fetch_credential(context: KubeContext) -> Credential:
    user = context.user
    certificate, key = pem(user, "client-certificate"), pem(user, "client-key")
    pair = (certificate, key) if certificate and key else None
    if user.get("tokenFile"):
        path = user["tokenFile"]
        token = decode_text(read_credential(path), path, ClusterError).strip()
        if not token:
            raise ClusterError(f"The token file {path} is empty.")
        return Credential(f"Bearer {token}", pair, time.time() + _REREAD_SECONDS)
    if user.get("token"):
        return Credential(f"Bearer {str(user['token']).strip()}", pair)
    if (user.get("auth-provider") or {}).get("name") == "oidc":
        from kbackup._cluster.oidc import id_token

        token, expires = id_token(context)
        return Credential(f"Bearer {token}", pair, expires)
    if user.get("auth-provider"):
        return Credential(_from_auth_provider(context), pair, time.time() + _REREAD_SECONDS)
    if user.get("username"):
        basic = base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode())
        return Credential(f"Basic {basic.decode()}", pair)
    # Like kubectl, run the plugin only if the user has no other credential.
    if user.get("exec") and not pair:
        return _from_plugin(context)
    return Credential(None, pair)


def impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _from_plugin(context: KubeContext) -> Credential:
    from kbackup._cluster.exec_plugin import run_plugin

    plugin, pair = context.user["exec"], None
    output = run_plugin(plugin, context.cluster)
    try:
        status = json.loads(output)["status"]
        if status.get("clientCertificateData") or not status["token"]:
            pair = status["clientCertificateData"].encode(), status["clientKeyData"].encode()
        expiry = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else float("inf")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ClusterError(
            f"The credential plugin {plugin['command']!r} printed no valid ExecCredential."
        ) from None
    return Credential(f"Bearer {status['token']}" if status.get("token") else None, pair, expires)


def _from_auth_provider(context: KubeContext) -> str:
    """Return the Authorization header of a legacy auth provider, such as `gcp`.

    The `kubernetes` package refreshes the token.
    """
    from kubernetes import client, config

    name = context.user["auth-provider"].get("name")
    settings = client.Configuration()
    files = os.pathsep.join(map(str, context.files))
    try:
        # The new token is written back, as kubectl does too.
        config.load_kube_config(files, context.name, settings, persist_config=True)
    except Exception as error:
        raise ClusterError(f"The {name!r} auth provider failed: {type(error).__name__}.") from error
    for header in settings.auth_settings().values():
        return str(header["value"])
    raise ClusterError(f"The {name!r} auth provider gave no token. Use an exec plugin instead.")
