"""Keeping the values of a Pod's Secrets out of what a command in it has printed."""

import base64
from collections.abc import Iterable, Iterator

from kbackup._base.errors import ClusterError
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, each, key_of
from kbackup._kube.references import CONTAINER_LISTS, references
from kbackup._kube.types.constants import SECRETS
from kbackup._model.redaction import is_secret, scrubbed

_READING_SECONDS = 10


def without_secrets(
    client: Client, pod: Manifest, container: str, output: str, earlier: Iterable[Manifest] = ()
) -> str:
    """Blank what looks like a password, and the values of the Pod's Secrets.

    `earlier` has saved Secrets. The values of those that the Pod names are blanked too.
    """
    keys = {found.target for found in references("Pod", pod) if is_secret(found.target)}
    try:
        secrets = [found for k in keys if (found := client.get(SECRETS, k.namespace, k.name))]
    except ClusterError:
        return "(hidden, because it may hold the values of Secrets that you cannot read)"
    names = {key.name for key in keys}
    secrets += (secret for secret in earlier if secret["metadata"]["name"] in names)
    try:
        held = list(_held_by(client, pod, container, secrets))
    except ClusterError:
        return "(hidden, because the container could not be asked which Secret values it holds)"
    return scrubbed(output, [pod, {"output": output}, *secrets, *held])


def _held_by(
    client: Client, pod: Manifest, name: str, secrets: list[Manifest]
) -> Iterator[Manifest]:
    """Yield the values that a container got at its start, and keeps when a Secret is changed."""
    from kbackup._cluster.pod_streams import output_of

    def read(path: str) -> bytes:
        where = client.transport, key_of(pod), name
        with output_of(*where, ["cat", path], _READING_SECONDS) as pieces:
            return b"".join(pieces)

    containers = (one for field in CONTAINER_LISTS for one in each(pod, "spec", field))
    container = next((one for one in containers if one["name"] == name), {})
    values = [read(path) for path in _files_from_secrets(pod, container)]
    variables = _variables_from_secrets(container, secrets)
    if variables or any(each(container, "envFrom", "secretRef")):
        pairs = (line.partition(b"=") for line in read("/proc/self/environ").split(b"\0"))
        environment = {key.decode(errors="replace"): value for key, _, value in pairs}
        values += (environment[key] for key in variables & environment.keys())
        # A key may have left its Secret since, so passwords are known by their names too.
        yield {key: value.decode(errors="replace") for key, value in environment.items()}
    data = {str(number): base64.b64encode(value).decode() for number, value in enumerate(values)}
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


def _variables_from_secrets(container: Manifest, secrets: list[Manifest]) -> set[str]:
    names = {one["name"] for one in each(container, "env") if dig(one, "valueFrom", "secretKeyRef")}
    for source in each(container, "envFrom"):
        own = (s for s in secrets if s["metadata"]["name"] == dig(source, "secretRef", "name"))
        names |= {source.get("prefix", "") + key for s in own for key in s.get("data") or ()}
    return names


def _files_from_secrets(pod: Manifest, container: Manifest) -> list[str]:
    """Return the paths of the files that are mounted by subPath, which are never refreshed."""
    volumes = {
        volume["name"]
        for volume in each(pod, "spec", "volumes")
        if "secret" in volume or any(each(volume, "projected", "sources", "secret"))
    }
    mounts = (one for one in each(container, "volumeMounts") if one["name"] in volumes)
    return [one["mountPath"] for one in mounts if one.get("subPath") or one.get("subPathExpr")]
