"""The legacy `oidc` auth provider: its ID token, and the refresh that kubectl makes."""

import base64
import json
import logging
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import urllib3
import yaml

from kbackup._base.errors import ClusterError
from kbackup._base.text import decode_text
from kbackup._cluster.kubeconfig import KubeContext, pem, stored_user
from kbackup._cluster.pools import Tls, new_pool

log = logging.getLogger("kbackup")

_MARGIN_SECONDS = 10
_TIMEOUT_SECONDS = 30
# A refresh token may work only once, and several contexts may share it.
_REFRESHING = threading.Lock()


def id_token(context: KubeContext) -> tuple[str, float]:
    """Return a current ID token and when it expires. New tokens are written to the kubeconfig."""
    provider = context.user["auth-provider"]
    with _REFRESHING:
        config = provider.get("config") or {}
        stored = None if _is_current(config) else stored_user(context)
        if stored:  # kubectl or another run may have refreshed it since.
            theirs = (stored[1].get("auth-provider") or {}).get("config") or {}
            config = max(config, theirs, key=_expiry)
        if not _is_current(config):
            tokens = _refreshed(context.name, config)
            config = config | tokens
            if stored:
                _write_back(stored[0], context.user_name, tokens)
        provider["config"] = config
    return str(config["id-token"]), _expiry(config)


def _is_current(config: dict[str, Any]) -> bool:
    return _expiry(config) - _MARGIN_SECONDS > time.time()


def _expiry(config: dict[str, Any]) -> float:
    try:
        claims = str(config["id-token"]).split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (LookupError, ValueError, TypeError):
        return 0


def _refreshed(context: str, config: dict[str, Any]) -> dict[str, str]:
    needed = ("refresh-token", "idp-issuer-url", "client-id")
    if missing := [name for name in needed if not config.get(name)]:
        raise ClusterError(
            f"The context {context!r} has no current OIDC ID token, and no "
            f"{' or '.join(missing)} to get one with. Log in again."
        )
    issuer = str(config["idp-issuer-url"]).rstrip("/")
    tls = Tls(pem(config, "idp-certificate-authority"))
    failure = f"Cannot refresh the OIDC token of the context {context!r} at {issuer}"

    def ask(url: str, **form: Any) -> tuple[int, dict[str, Any]]:
        try:
            with new_pool(context, url, tls) as pool:
                if form:  # No redirect may take the refresh token elsewhere.
                    sent = {"retries": False, "encode_multipart": False, **form}
                    answer = pool.request("POST", url, timeout=_TIMEOUT_SECONDS, **sent)
                else:
                    retries = urllib3.Retry(None, connect=2, read=0, other=0, redirect=5)
                    answer = pool.request("GET", url, timeout=_TIMEOUT_SECONDS, retries=retries)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ClusterError(f"{failure}: {getattr(error, 'reason', None) or error}.") from None
        return answer.status, _json_object(answer.data)

    status, found = ask(f"{issuer}/.well-known/openid-configuration")
    if status != 200 or not (endpoint := found.get("token_endpoint")):
        raise ClusterError(f"{failure}: its discovery (HTTP {status}) names no token endpoint.")
    for form in _token_requests(config):
        status, given = ask(str(endpoint), **form)
        if status == 200:
            break
    else:
        said = f"HTTP {status} {given.get('error', '')}".strip()
        raise ClusterError(f"{failure}: it refused the refresh token ({said}). Log in again.")
    if not given.get("id_token"):
        raise ClusterError(f"{failure}: it gave no ID token. Log in with the scope openid.")
    refresh_token = given.get("refresh_token") or config["refresh-token"]
    return {"id-token": str(given["id_token"]), "refresh-token": str(refresh_token)}


def _token_requests(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the token requests to try, in order.

    Some issuers take a client's secret only in the form.
    """
    grant = {"grant_type": "refresh_token", "refresh_token": str(config["refresh-token"])}
    client, secret = str(config["client-id"]), str(config.get("client-secret") or "")
    basic = urllib3.make_headers(basic_auth=f"{quote_plus(client)}:{quote_plus(secret)}")
    in_form = grant | {"client_id": client} | ({"client_secret": secret} if secret else {})
    return [{"fields": grant, "headers": basic}, {"fields": in_form}]


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        found = json.loads(data)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _write_back(path: Path, user: str, tokens: dict[str, str]) -> None:
    """Replace the file in one step. YAML's nodes keep every other value as it was spelled."""
    path = path.resolve()
    try:
        text = decode_text(path.read_bytes(), path, ClusterError)
        document: Any = yaml.compose(text, yaml.SafeLoader)
        users = _child(document, "users").value
        entry = next(each for each in users if _child(each, "name").value == user)
        config = _child(_child(_child(entry, "user"), "auth-provider"), "config")
        config.value = [pair for pair in config.value if pair[0].value not in tokens]
        config.value += [(_quoted(name), _quoted(token)) for name, token in tokens.items()]
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            new = Path(folder, path.name)
            new.write_text(yaml.serialize(document, width=1 << 30), "utf-8")
            shutil.copymode(path, new)
            if os.name == "posix":  # Under sudo, the file must stay its owner's.
                os.chown(new, path.stat().st_uid, -1)
            new.replace(path)
    except (OSError, StopIteration) as error:
        log.warning(
            "The new OIDC tokens could not be written to %s (%s). If the issuer takes a refresh "
            "token only once, log in again after this run.",
            path,
            getattr(error, "strerror", None) or "the user is not written out there",
        )


def _child(node: Any, name: str) -> Any:
    return next(value for key, value in node.value if key.value == name)


def _quoted(text: str) -> yaml.ScalarNode:
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style='"')
