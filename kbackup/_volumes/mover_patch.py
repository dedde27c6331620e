"""The user's changes to every mover's Pod."""

from dataclasses import dataclass
from typing import Any

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._kube.manifests import Manifest, clone, dig, each
from kbackup._kube.patches import strategically_merged
from kbackup._kube.yaml.reading import read_documents

CONTAINER = "mover"

_EXAMPLE = "as in `spec: {priorityClassName: low}`"


@dataclass(frozen=True)
class MoverPatch:
    """Strategic merge patches for a Pod, each with the place where it was written."""

    path: str = ""
    documents: tuple[tuple[str, Manifest], ...] = ()

    @classmethod
    def read(cls, path: str | None) -> "MoverPatch":
        if path is None:
            return cls()
        if not path:
            raise UsageError("--mover-patch names no file. Is a variable unset?")
        try:
            documents = read_documents(expand_path(path).read_bytes(), path)
        except OSError as error:
            raise UsageError(f"Cannot read the mover patch {path}: {error.strerror}.") from None
        if not documents:
            raise UsageError(f"The mover patch {path} is empty.")
        placed = ((f"{path}, line {line}", document) for line, document in documents)
        return cls(path, tuple((where, _fields(where, document)) for where, document in placed))

    def applied_to(self, pod: Manifest) -> Manifest:
        original = pod
        for where, patch in self.documents:
            before = pod
            try:
                pod = strategically_merged(clone(pod), clone(patch))
                # Kubernetes would replace this list, and the volume's node may need the workload's.
                if added := dig(patch, "spec", "tolerations"):
                    pod["spec"]["tolerations"] = [*each(before, "spec", "tolerations"), *added]
                problem = _why_unfit(original, pod)
            except (ValueError, TypeError, AttributeError, KeyError) as error:
                problem = str(error) if type(error) is ValueError else "it is not shaped like a Pod"
            if problem:
                raise UsageError(f"{where}: the patch does not fit a mover: {problem}.")
        return pod


def container_of(pod: Manifest) -> Manifest:
    return next((c for c in each(pod, "spec", "containers") if c.get("name") == CONTAINER), {})


def _fields(where: str, document: Any) -> Manifest:
    if not isinstance(document, dict):
        raise UsageError(f"{where}: a mover patch is part of a Pod, {_EXAMPLE}.")
    if document.get("kind", "Pod") != "Pod":
        raise UsageError(f"{where}: a mover patch has the kind Pod, not {document['kind']!r}.")
    fields = clone({k: v for k, v in document.items() if k not in ("apiVersion", "kind")})
    if strays := fields.keys() - {"metadata", "spec"}:
        raise UsageError(
            f"{where}: {min(strays)!r} must go under a Pod's metadata or spec, {_EXAMPLE}."
        )
    for container in each(fields, "spec", "containers"):
        if container.get("name") == "*":  # As in the patches of a schedule.
            container["name"] = CONTAINER
    return fields


def _why_unfit(before: Manifest, after: Manifest) -> str:
    for container in each(after, "spec", "containers"):
        if "image" not in container:
            return f"its container is named {CONTAINER!r}, not {container['name']!r}"
    kept = _essentials(after)
    changed = (name for name, value in _essentials(before).items() if kept.get(name) != value)
    return next((f"it may not change {name}" for name in changed), "")


def _essentials(pod: Manifest) -> dict[str, Any]:
    """Return the parts of a mover's Pod that no patch may change.

    kbackup finds a mover by these, and they decide which files it reads and writes.
    """
    container, labels = container_of(pod), dig(pod, "metadata", "labels") or {}
    volumes = (v for v in each(pod, "spec", "volumes") if v["name"] != "tmp")
    return {
        "its command": (container.get("command"), container.get("args")),
        "its restartPolicy": dig(pod, "spec", "restartPolicy"),
        **{f"the label {k}": v for k, v in labels.items() if k.startswith("kbackup.io/")},
        **{f"the volume {volume['name']}": volume for volume in volumes},
        **{f"the mount {m['mountPath']}": m for m in each(container, "volumeMounts")},
        **{f"the variable {v['name']}": v for v in each(container, "env")},
    }
