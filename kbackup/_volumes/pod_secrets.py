"""Keeping the values of a Pod's Secrets out of what a command in it has printed."""

import base64
from collections.abc import Iterable, Iterator

from kbackup._base.errors import ClusterError
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, each, key_of
from kbackup._kube.references import CONTAINER_LISTS, references
from kbackup._kube.types.constants import SECRETS
from kbackup._model.redaction import is_secret, scrubbed

_READING_SECONDS = 30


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
    if name := _changed_file(pod, secrets):
        return f"(hidden, because it may hold an earlier value of the Secret {name})"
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
    """Yield the variables that a container got at its start, and keeps when a Secret changes."""
    from kbackup._cluster.pod_streams import output_of

    containers = (one for field in CONTAINER_LISTS for one in each(pod, "spec", field))
    container = next((one for one in containers if one["name"] == name), {})
    variables = _variables_from_secrets(container, secrets)
    if not (variables or any(each(container, "envFrom", "secretRef"))):
        return
    command = ["cat", "/proc/self/environ"]
    with output_of(client.transport, key_of(pod), name, command, _READING_SECONDS) as pieces:
        pairs = [line.partition(b"=") for line in b"".join(pieces).split(b"\0")]
    environment = {key.decode(errors="replace"): value for key, _, value in pairs}
    data = {k: base64.b64encode(environment[k]).decode() for k in variables & environment.keys()}
    yield {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
    # A key may have left its Secret since, so passwords are known by their names too.
    yield {key: value.decode(errors="replace") for key, value in environment.items()}


def _variables_from_secrets(container: Manifest, secrets: list[Manifest]) -> set[str]:
    names = {one["name"] for one in each(container, "env") if dig(one, "valueFrom", "secretKeyRef")}
    for source in each(container, "envFrom"):
        own = (s for s in secrets if s["metadata"]["name"] == dig(source, "secretRef", "name"))
        names |= {source.get("prefix", "") + key for s in own for key in s.get("data") or ()}
    return names


def _changed_file(pod: Manifest, secrets: list[Manifest]) -> str:
    """Name a mounted Secret that was changed or deleted after the Pod was made, or return "".

    A program may have copied its earlier files anywhere.
    """
    volumes, live = list(each(pod, "spec", "volumes")), {key_of(s).name: s for s in secrets}
    for source in (*each(volumes, "secret"), *each(volumes, "projected", "sources", "secret")):
        name = str(source.get("secretName") or source.get("name"))
        if _is_newer(live[name], pod) if name in live else not source.get("optional"):
            return name
    return ""


def _is_newer(secret: Manifest, pod: Manifest) -> bool:
    own, other = secret["metadata"], pod["metadata"]
    times = [own["creationTimestamp"], *(one.get("time", "") for one in each(own, "managedFields"))]
    # A restore brings the saved times back, but not the revision.
    revisions = own["resourceVersion"], other["resourceVersion"]
    is_later = all(map(str.isdecimal, revisions)) and int(revisions[0]) > int(revisions[1])
    return is_later or bool(
        max(times) > (dig(pod, "status", "startTime") or other["creationTimestamp"])
    )
