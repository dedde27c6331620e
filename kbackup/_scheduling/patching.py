"""Applying a user's strategic merge patches to a schedule's manifests."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.text import decode_text, some_of
from kbackup._kube.manifests import Manifest, clone, dig, each, key_of
from kbackup._kube.patches import strategically_merged
from kbackup._kube.references import POD_SPEC_PATHS
from kbackup._kube.yaml.reading import read_documents
from kbackup._volumes.mover_patch import MoverPatch

Patch = str | os.PathLike[str] | Manifest

_CONTAINERS = ("initContainers", "containers")


def apply_patches(manifests: list[Manifest], patches: Sequence[Patch]) -> None:
    """Apply each patch to the manifests of the kind, and maybe the name, that it gives.

    The kind Pod stands for every Pod template.
    """
    for where, patch in (found for given in patches for found in _documents(given)):
        kind, name = dig(patch, "kind"), dig(patch, "metadata", "name")
        if not isinstance(patch, dict) or not isinstance(kind, str):
            raise UsageError(f"{where}: a patch needs a kind, such as Pod or ServiceAccount.")
        named = [m for m in manifests if name in (None, m["metadata"]["name"])]
        targets = (
            list(_templates(named)) if kind == "Pod" else [m for m in named if m["kind"] == kind]
        )
        if not targets:
            known = some_of((f"{m['kind']} {m['metadata']['name']}" for m in manifests), 10)
            raise UsageError(f"{where}: the patch matches none of: {known}, or Pod.")
        fields = {
            key: value for key, value in clone(patch).items() if key not in ("apiVersion", "kind")
        }
        if name is not None:
            del fields["metadata"]["name"]
        for target in targets:
            try:
                result = strategically_merged(target, _for_each_container(fields, target))
            except (ValueError, TypeError, AttributeError) as error:
                raise UsageError(f"{where}: the patch does not fit: {error}.") from None
            target.clear()
            target.update(result)
        _refuse_imageless(manifests, where)


def mover_patch_text(path: str) -> str:
    """Read the file for the Pod to apply. A bad one is refused now, and not at the first run."""
    MoverPatch.read(path)
    return decode_text(expand_path(path).read_bytes(), path)


def _documents(patch: Patch) -> Iterator[tuple[str, Any]]:
    if isinstance(patch, dict):
        yield "patch", patch
        return
    try:
        documents = read_documents(expand_path(patch).read_bytes(), os.fspath(patch))
    except OSError as error:
        raise UsageError(f"Cannot read the patch file {patch}: {error.strerror}.") from None
    if not documents:
        raise UsageError(f"The patch file {patch} is empty.")
    yield from ((f"{patch}, line {line}", document) for line, document in documents)


def _templates(manifests: list[Manifest]) -> Iterator[Manifest]:
    for manifest in manifests:
        path = POD_SPEC_PATHS.get(key_of(manifest).qualified_kind)
        if template := path and dig(manifest, *path[:-1]):
            yield template


def _for_each_container(patch: Manifest, target: Manifest) -> Manifest:
    """Repeat a Pod patch's container named "*" for each container of the template."""
    patch = clone(patch)
    for every in [c for c in each(patch, "spec", "containers") if c.get("name") == "*"]:
        patch["spec"]["containers"].remove(every)
        for field in _CONTAINERS:
            if own := [clone(every) | {"name": c["name"]} for c in each(target, "spec", field)]:
                patch["spec"][field] = [*own, *patch["spec"].get(field, ())]
    return patch


def _refuse_imageless(manifests: list[Manifest], where: str) -> None:
    for template in _templates(manifests):
        containers = [c for field in _CONTAINERS for c in each(template, "spec", field)]
        if strays := [c["name"] for c in containers if "image" not in c]:
            known = ", ".join(c["name"] for c in containers if "image" in c)
            raise UsageError(
                f"{where}: a Pod has no container {strays[0]!r} among its {known}. "
                'With the kind Pod, the name "*" stands for all.'
            )
