"""Choosing a context exactly as kubectl does.

The `kubernetes` package lets the last file's current-context win, where kubectl takes the first.
That can aim a restore at another cluster, so the files are merged here.
"""

import base64
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec
import yaml

from kbackup._base.arguments import expand_path
from kbackup._base.errors import ClusterError, UsageError, suggestion
from kbackup._base.text import decode_text

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Variable(TypedDict):
    name: str
    value: Any


class _Exec(TypedDict):
    command: str
    apiVersion: NotRequired[str | None]
    args: NotRequired[list[Any] | None]
    env: NotRequired[list[_Variable] | None]


class _AuthProvider(TypedDict):
    name: NotRequired[str | None]
    config: NotRequired[dict[str, Any] | None]


# The fields whose types kbackup relies on.
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["cluster", "user", "server", "proxy-url", "tls-server-name"], str),
    "as-groups": list[Any],
    "as-user-extra": dict[str, list[Any]],
    "auth-provider": _AuthProvider,
    "exec": _Exec,
    "extensions": list[dict[str, Any]],
}


@dataclass(frozen=True)
class KubeContext:
    """A kubeconfig context with its cluster and user filled in, and all paths absolute."""

    name: str
    namespace: str | None
    cluster: dict[str, Any] = field(repr=False)
    user: dict[str, Any] = field(repr=False)
    files: tuple[Path, ...] = ()
    user_name: str = ""


def choose_context(kubeconfig: str | os.PathLike[str] | None, name: str | None) -> KubeContext:
    files = _files(kubeconfig)
    documents = [(path, _read(path)) for path in files]
    current = (str(d["current-context"]) for _, d in documents if d.get("current-context"))
    name = name or next(current, None)
    contexts = _merge(documents, "context")
    if name is None:
        if not kubeconfig and (in_cluster := _in_cluster()):
            return in_cluster
        if contexts:
            raise UsageError(f"No current context. Choose one of: {', '.join(contexts)}.")
        raise ClusterError(
            "No cluster is configured. Set KUBECONFIG, pass --kubeconfig, or run inside a Pod."
        )
    if name not in contexts:
        raise UsageError(f"No context {name!r} in the kubeconfig.{suggestion(name, contexts)}")
    context = _well_typed(contexts[name], name)
    cluster = _well_typed(_merge(documents, "cluster").get(context.get("cluster") or "", {}), name)
    if not cluster.get("server"):
        raise ClusterError(f"The context {name!r} names no cluster that has a server address.")
    users = _merge(documents, "user")
    if context.get("user") and context["user"] not in users:
        raise ClusterError(f"The context {name!r} names the undefined user {context['user']!r}.")
    user = _well_typed(users.get(context.get("user") or "", {}), name)
    namespace, user_name = context.get("namespace"), context.get("user") or ""
    return KubeContext(name, namespace, cluster, user, tuple(files), user_name)


def context_names(kubeconfig: str | os.PathLike[str] | None) -> list[str]:
    return list(_merge([(path, _read(path)) for path in _files(kubeconfig)], "context"))


def stored_user(context: KubeContext) -> tuple[Path, dict[str, Any]] | None:
    """Return the file that defines the context's user, and what it says now."""
    for path in filter(Path.exists, context.files):
        if user := _merge([(path, _read(path))], "user").get(context.user_name):
            return path, _well_typed(user, context.name)
    return None


def pem(settings: dict[str, Any], name: str) -> bytes | None:
    """Return a certificate or key, given inline or as a file."""
    if data := settings.get(f"{name}-data"):
        try:
            return base64.b64decode(data)
        except (ValueError, TypeError):
            raise ClusterError(f"The kubeconfig's {name}-data is not base64.") from None
    return read_credential(settings[name]) if settings.get(name) else None


def read_credential(path: str) -> bytes:
    try:
        return expand_path(path).read_bytes()
    except OSError as error:
        raise ClusterError(f"Cannot read the credential {path}: {error.strerror}.") from None


def _well_typed(settings: dict[str, Any], context: str) -> dict[str, Any]:
    for name in filter(settings.get, _TYPES):
        try:
            msgspec.convert(settings[name], _TYPES[name])
        except msgspec.ValidationError as error:
            raise ClusterError(
                f"The context {context!r} has a malformed {name}: {error}."
            ) from None
    return settings


def _files(kubeconfig: str | os.PathLike[str] | None) -> list[Path]:
    named = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [expand_path(part).absolute() for part in named.split(os.pathsep) if part]
    existing = [path for path in paths if path.exists()]
    if kubeconfig and not existing:
        raise UsageError(f"The kubeconfig {named} does not exist.")
    return existing


def _read(path: Path) -> dict[str, Any]:
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        document = yaml.load(decode_text(path.read_bytes(), path, ClusterError), loader) or {}
    except OSError as error:
        raise ClusterError(f"Cannot read the kubeconfig {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise ClusterError(f"The kubeconfig {path}{where} is not valid YAML.") from None
    if not isinstance(document, dict):
        raise ClusterError(f"{path} is not a kubeconfig.")
    return document


def _merge(documents: list[tuple[Path, dict[str, Any]]], what: str) -> dict[str, dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for path, document in documents:
        try:
            for item in document.get(f"{what}s") or ():
                merged.setdefault(str(item["name"]), _anchored(item.get(what) or {}, path.parent))
        except (KeyError, TypeError, AttributeError, ValueError):
            raise ClusterError(f"The kubeconfig {path} has a malformed {what}.") from None
    return merged


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings = dict(settings)
    for name in _PATH_FIELDS:
        if settings.get(name):
            settings[name] = str(folder / settings[name])
    plugin = settings.get("exec")
    if plugin and os.sep in plugin.get("command", ""):
        settings["exec"] = {**plugin, "command": str(folder / plugin["command"])}
    return settings


def _in_cluster() -> KubeContext | None:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    folder = SERVICE_ACCOUNT_FOLDER
    if not (host and port and (folder / "token").exists()):
        return None
    address = f"[{host}]" if ":" in host else host
    namespace = folder / "namespace"
    return KubeContext(
        "in-cluster",
        decode_text(namespace.read_bytes(), namespace).strip() if namespace.exists() else None,
        {"server": f"https://{address}:{port}", "certificate-authority": str(folder / "ca.crt")},
        {"tokenFile": str(folder / "token")},
    )
