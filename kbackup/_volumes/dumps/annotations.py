"""Reading the dump and load commands that Pods ask for."""

import re
from collections.abc import Mapping

import msgspec

from kbackup._kube.manifests import Manifest, dig, each
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.users import pod_template

DUMP, LOAD = "kbackup.io/dump-command", "kbackup.io/load-command"
K8UP = "k8up.io/backupcommand"
_CONTAINERS = ("kbackup.io/dump-container", "k8up.io/backupcommand-container")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_EXTENSION = "k8up.io/file-extension"

# As for K8up, a quote counts only at the start of a word, and a backslash escapes nothing.
_K8UP_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|(\S+)""")


def annotations_of(manifest: Manifest) -> Mapping[str, str]:
    """Return the annotations of a Pod, or of a workload's Pods."""
    return dig(pod_template(manifest), "metadata", "annotations") or {}


def asks_for_dump(manifest: Manifest) -> bool:
    annotations = annotations_of(manifest)
    return any(annotations.get(name, "").strip() for name in (DUMP, K8UP))


def dump_command(manifest: Manifest) -> tuple[str, ...]:
    """Return the dump command, which is empty if there is none, or raise VolumeError."""
    annotations = annotations_of(manifest)
    words = _K8UP_WORD.findall(annotations.get(K8UP, ""))
    return _command(annotations, DUMP) or tuple(map("".join, words))


def load_command(manifest: Manifest) -> tuple[str, ...]:
    """Return the load command, which is empty if there is none, or raise VolumeError."""
    return _command(annotations_of(manifest), LOAD)


def _command(annotations: Mapping[str, str], name: str) -> tuple[str, ...]:
    if not (text := annotations.get(name, "").strip()):
        return ()
    try:
        words = msgspec.json.decode(text, type=tuple[str, ...])
    except msgspec.DecodeError:  # The text may hold a password, so the message leaves it out.
        words = ()
    if not (words and words[0]):
        raise VolumeError(f'its {name} is not a JSON array of strings, such as ["pg_dumpall"]')
    return words


def container_of(pod: Manifest, saved: str = "") -> str:
    """Return the container in which the commands run, or raise VolumeError.

    `saved` is the one in which the dump was made.
    """
    annotations = annotations_of(pod)
    names = [c["name"] for f in ("containers", "initContainers") for c in each(pod, "spec", f)]
    if named := next(filter(None, map(annotations.get, _CONTAINERS)), None):
        if named not in names:
            raise VolumeError(f"its annotation names the container {named!r}, which the Pod lacks")
        return named
    default = annotations.get(_DEFAULT_CONTAINER) if DUMP in annotations else None
    return next((name for name in (saved, default) if name in names), names[0]) or names[0]


def extension_of(pod: Manifest) -> str:
    text = annotations_of(pod).get(_EXTENSION, "")
    return text if re.fullmatch(r"[\w.-]{1,32}", text, re.ASCII) else ""
