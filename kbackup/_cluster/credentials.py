"""Getting a kubeconfig user's current credential."""

import base64
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

from kbackup._base.arguments import expand_path
from kbackup._base.errors import ClusterError
from kbackup._base.text import decode_text
from kbackup._cluster.kubeconfig import KubeContext

# Long enough for a person to sign in through a browser.
EXEC_TIMEOUT_SECONDS = 180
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
        token = decode_text(_read(user["tokenFile"]), user["tokenFile"], ClusterError).strip()
        if not token:
            raise ClusterError(f"The token file {user['tokenFile']} is empty.")
        return Credential(f"Bearer {token}", pair, time.time() + _REREAD_SECONDS)
    if user.get("token"):
        return Credential(f"Bearer {str(user['token']).strip()}", pair)
    if user.get("exec"):
        return _from_plugin(context, pair)
    if user.get("auth-provider"):
        return Credential(_from_auth_provider(context), pair, time.time() + _REREAD_SECONDS)
    if user.get("username"):
        basic = base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode())
        return Credential(f"Basic {basic.decode()}", pair)
    return Credential(None, pair)


def impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def pem(settings: dict[str, Any], name: str) -> bytes | None:
    """A certificate or key, given inline or as a file."""
    if data := settings.get(f"{name}-data"):
        try:
            return base64.b64decode(data)
        except (ValueError, TypeError):
            raise ClusterError(f"The kubeconfig's {name}-data is not base64.") from None
    return _read(settings[name]) if settings.get(name) else None


def _read(path: str) -> bytes:
    try:
        return expand_path(path).read_bytes()
    except OSError as error:
        raise ClusterError(f"Cannot read the credential {path}: {error.strerror}.") from None


def _from_plugin(context: KubeContext, pair: tuple[bytes, bytes] | None) -> Credential:
    plugin = context.user["exec"]
    output = _run_plugin(plugin, context.cluster)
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


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> bytes:
    command = plugin.get("command") or ""
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin) and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    environment = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    try:
        finished = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env=os.environ | environment | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            timeout=EXEC_TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        cause = f"could not be run: {error.strerror}. {hint}"
    except ValueError as error:
        cause = f"could not be run: {error}."
    except subprocess.TimeoutExpired:
        cause = f"gave no answer in {EXEC_TIMEOUT_SECONDS} seconds."
    else:
        if finished.returncode == 0:
            return finished.stdout
        said = (finished.stderr or b"").decode(errors="replace").strip()[-500:]
        cause = f"failed with status {finished.returncode}. {said}"
    raise ClusterError(f"The credential plugin {command!r} {cause}".strip())


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {name: cluster[name] for name in shared if name in cluster}
    if authority := pem(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info


def _from_auth_provider(context: KubeContext) -> str:
    """The legacy `oidc` and `gcp` providers, whose refresh the `kubernetes` package knows."""
    from kubernetes import client, config

    name = context.user["auth-provider"].get("name")
    settings = client.Configuration()
    files = os.pathsep.join(map(str, context.files))
    try:
        # A rotated refresh token is lost unless it is written back, as kubectl does too.
        config.load_kube_config(files, context.name, settings, persist_config=True)
    except Exception as error:
        raise ClusterError(f"The {name!r} auth provider failed: {type(error).__name__}.") from error
    for header in settings.auth_settings().values():
        return str(header["value"])
    raise ClusterError(f"The {name!r} auth provider gave no token. Use an exec plugin instead.")
