"""CustomResourceDefinitions of v1beta1, which could say once what v1 says for each version."""

import copy

from kbackup._kube.conversion.editing import fill, part
from kbackup._kube.manifests import Manifest, each

_FOR_EACH_VERSION = {
    "validation": "schema",
    "subresources": "subresources",
    "additionalPrinterColumns": "additionalPrinterColumns",
}


def from_v1beta1(definition: Manifest) -> None:
    """Convert a CRD. As from a server, it may still have `preserveUnknownFields: true`."""
    spec = part(definition, "spec")
    only = {"name": spec.pop("version", None), "served": True, "storage": True}
    fill(spec, scope="Namespaced", versions=[only], preserveUnknownFields=True)
    if not spec["preserveUnknownFields"]:
        del spec["preserveUnknownFields"]
    for old, new in _FOR_EACH_VERSION.items():
        if (shared := spec.pop(old, None)) not in (None, []):
            for version in spec["versions"]:
                fill(version, **{new: copy.deepcopy(shared)})
    for column in each(spec, "versions", "additionalPrinterColumns"):
        if "JSONPath" in column:
            column["jsonPath"] = column.pop("JSONPath")
    _nest_webhook(part(spec, "conversion"))


def _nest_webhook(conversion: Manifest) -> None:
    fill(conversion, strategy="None")
    client = conversion.pop("webhookClientConfig", None)
    versions = conversion.pop("conversionReviewVersions", None) or ["v1beta1"]
    if client is not None:
        for service in each(client, "service"):
            fill(service, port=443)
        conversion["webhook"] = {"clientConfig": client, "conversionReviewVersions": versions}
