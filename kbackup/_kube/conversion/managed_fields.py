"""Renaming the fields that a manager owned in a removed API version."""

from kbackup._kube.manifests import Manifest, dig, drop

_Path = tuple[str, ...]

# Paths below the spec. The other fields that moved lie in lists, which are owned as a whole.
_RENAMED: dict[str, dict[str, str]] = {
    "Ingress": {
        "backend.serviceName": "defaultBackend.service.name",
        "backend.servicePort": "defaultBackend.service.port",
        "backend.resource": "defaultBackend.resource",
        "backend": "defaultBackend",
    },
    "CustomResourceDefinition": {
        "version": "versions",
        "validation": "versions",
        "subresources": "versions",
        "additionalPrinterColumns": "versions",
        "conversion.webhookClientConfig": "conversion.webhook.clientConfig",
        "conversion.conversionReviewVersions": "conversion.webhook.conversionReviewVersions",
    },
    "PriorityLevelConfiguration": {
        "limited.assuredConcurrencyShares": "limited.nominalConcurrencyShares"
    },
}


def rename_owned_fields(entry: Manifest, kind: str) -> None:
    """Make an entry of managedFields name its fields as the newest version of a built-in kind."""
    spec = dig(entry, "fieldsV1", "f:spec")
    for old, new in _RENAMED.get(kind, {}).items():
        if (owned := drop(spec, *_keys(old))) is not None:
            holder = spec
            for key in _keys(new):
                holder = holder.setdefault(key, {})
            if new != "versions":
                holder.update(owned)


def _keys(path: str) -> _Path:
    return tuple(f"f:{name}" for name in path.split("."))
