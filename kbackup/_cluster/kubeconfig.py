"""Choosing a context exactly as kubectl does.

The `kubernetes` package lets the last file's current-context win, where kubectl takes the first.
That can aim a restore at another cluster, so the files are merged here.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kbackup._base.errors import ClusterError, UsageError, suggestion
from kbackup._base.text import decode_text

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Context:
    """A kubeconfig context with its cluster and user filled in, and all paths absolute."""

    name: str
    namespace: str | None
    cluster: dict[str, Any] = field(repr=False)
    user: dict[str, Any] = field(repr=False)
    files: tuple[Path, ...] = ()


def choose_context(kubeconfig: str | os.PathLike[str] | None, name: str | None) -> Context:
    files = _files(kubeconfig)
    documents = [(path, _read(path)) for path in files]
    current = next((d["current-context"] for _, d in documents if d.get("current-context")), None)
    name = name or current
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
    context = contexts[name]
    cluster = _merge(documents, "cluster").get(context.get("cluster", ""), {})
    if not cluster.get("server"):
        raise ClusterError(f"The context {name!r} names no cluster that has a server address.")
    users = _merge(documents, "user")
    if context.get("user") and context["user"] not in users:
        raise ClusterError(f"The context {name!r} names the undefined user {context['user']!r}.")
    user = users.get(context.get("user", ""), {})
    return Context(name, context.get("namespace"), cluster, user, tuple(files))


def _files(kubeconfig: str | os.PathLike[str] | None) -> list[Path]:
    named = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [Path(part).expanduser().absolute() for part in named.split(os.pathsep) if part]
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


def _in_cluster() -> Context | None:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    folder = SERVICE_ACCOUNT_FOLDER
    if not (host and port and (folder / "token").exists()):
        return None
    address = f"[{host}]" if ":" in host else host
    namespace = folder / "namespace"
    return Context(
        "in-cluster",
        decode_text(namespace.read_bytes(), namespace).strip() if namespace.exists() else None,
        {"server": f"https://{address}:{port}", "certificate-authority": str(folder / "ca.crt")},
        {"tokenFile": str(folder / "token")},
    )
