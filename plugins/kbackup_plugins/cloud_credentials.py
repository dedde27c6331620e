"""The credentials of Google's and Azure's own tools, in the form that obstore takes."""

import os
from datetime import UTC
from typing import Any

from kbackup import UsageError

GOOGLE_FAILURE = "Google's credentials do not work"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
# obstore's own variables. They go first, because whoever set one meant it for this store.
_OBSTORE_GOOGLE = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SKIP_SIGNATURE", "GOOGLE_BEARER_TOKEN")
_OBSTORE_AZURE = tuple(
    f"AZURE_STORAGE_{name}"
    for name in ("ACCOUNT_KEY", "ACCESS_KEY", "MASTER_KEY", "SAS_KEY", "SAS_TOKEN", "TOKEN")
)
_CONNECTION_FIELDS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
}


def google_settings() -> dict[str, Any]:
    if any(name.startswith(_OBSTORE_GOOGLE) for name in os.environ):
        return {}
    return {"credential_provider": _GoogleToken()}


class _GoogleToken:
    """Gets a token from google-auth, which also knows federation and impersonation."""

    def __init__(self) -> None:
        self._credentials: Any = None

    def __call__(self) -> dict[str, Any]:
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        try:
            if self._credentials is None:
                self._credentials, _ = google.auth.default(scopes=[_GOOGLE_SCOPE])
            self._credentials.refresh(Request())
        except (GoogleAuthError, ValueError) as error:
            if isinstance(error, TransportError) or getattr(error, "retryable", False):
                raise
            # Further arguments may hold the server's whole answer.
            raise PermissionError(f"{GOOGLE_FAILURE}: {error.args[0]}") from None
        expiry = self._credentials.expiry
        return {
            "token": self._credentials.token,
            "expires_at": expiry and expiry.replace(tzinfo=UTC),
        }


def azure_settings(account: str | None, endpoint: str | None) -> dict[str, Any]:
    """What the URL says, and what the `az` command's variables say of the same account."""
    account = account or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    of_key = {
        "account_name": os.environ.get("AZURE_STORAGE_ACCOUNT"),
        "account_key": os.environ.get("AZURE_STORAGE_KEY"),
    }
    settings: dict[str, Any] = {}
    for each in (of_key, _connection_string()):
        if not account or each.get("account_name") in (None, account):
            settings |= {name: value for name, value in each.items() if value}
    if any(map(os.environ.get, _OBSTORE_AZURE)):
        settings = {k: v for k, v in settings.items() if k not in ("account_key", "sas_key")}
    given = {"account_name": account, "endpoint": endpoint}
    return settings | {name: value for name, value in given.items() if value}


def _connection_string() -> dict[str, Any]:
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").strip()
    parts = (part.strip().partition("=") for part in text.split(";"))
    fields = {name.lower(): value for name, _, value in parts}
    if fields.get("usedevelopmentstorage", "").lower() == "true":
        return {"use_emulator": True}
    found = {to: fields[name] for name, to in _CONNECTION_FIELDS.items() if fields.get(name)}
    if "account_name" not in found and "endpoint" in found:
        found["account_name"] = found["endpoint"].partition("://")[2].partition(".")[0]
    if text and "account_name" not in found:
        raise UsageError(
            "AZURE_STORAGE_CONNECTION_STRING names no account: it has neither AccountName nor "
            "BlobEndpoint. In a shell, put it in quotes."
        )
    suffix = fields.get("endpointsuffix", "core.windows.net")
    if suffix != "core.windows.net":
        found.setdefault("endpoint", f"https://{found['account_name']}.blob.{suffix}")
    return found
