"""Helm: a release that is restored into another namespace must not reach back to the original."""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Iterator

import yaml

from kbackup.rules import Key, Manifest, RestoreContext, dig, rule

_OWNER_NAMESPACE = "meta.helm.sh/release-namespace"
_NAMESPACE_KEYS = ("namespace", "kubernetes.io/metadata.name")
_MAX_RELEASE_BYTES = 256 << 20
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_LINE_END = re.compile("(?<=[\n\x85\u2028\u2029])|(?<=\r)(?!\n)")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@rule("*", stage="rewrite")
def map_owning_release(manifest: Manifest, restore: RestoreContext) -> None:
    old = dig(manifest, "metadata", "annotations", _OWNER_NAMESPACE)
    if old and (new := restore.namespace(old)) != old:
        manifest["metadata"]["annotations"][_OWNER_NAMESPACE] = new
        restore.note(f"it belongs to the release in {new}")


@rule("Secret", "ConfigMap", stage="rewrite")
def move_release_record(record: Manifest, restore: RestoreContext) -> None:
    """Left as it is, `helm upgrade` in the copy would change or delete the original's objects."""
    old, new = restore.source.namespace, record["metadata"]["namespace"]
    if (
        dig(record, "metadata", "labels", "owner") != "helm"
        or not dig(record, "data", "release")
        or old == new
    ):
        return
    is_secret = record["kind"] == "Secret"
    try:
        release = _unpacked(record["data"]["release"], is_secret)
        release["namespace"] = new
        for part in (release, *(release.get("hooks") or ())):
            documents = _DOCUMENT_START.split(part.get("manifest") or "")
            part["manifest"] = "".join(_moved(document, restore) for document in documents)
    except (ValueError, TypeError, AttributeError, zlib.error, yaml.YAMLError):
        restore.skip("this revision cannot be rewritten, and as it is would act on the original")
    record["data"]["release"] = _packed(release, is_secret)
    restore.note(f"the release and its manifests now name {new}")
    rendered = re.sub(r"(?m)^#.*$", "", release["manifest"]) + json.dumps(release.get("config"))
    if re.search(rf"(?<![\w-]){re.escape(old)}\.svc\b", rendered):
        restore.warn(f"its values or data name Services in {old}, and a rollback brings those back")


def _unpacked(value: str, is_secret: bool) -> Manifest:
    data = base64.b64decode(base64.b64decode(value) if is_secret else value)
    if data.startswith(b"\x1f\x8b"):
        data = zlib.decompressobj(wbits=31).decompress(data, _MAX_RELEASE_BYTES)
    release: Manifest = json.loads(data)
    return release


def _packed(release: Manifest, is_secret: bool) -> str:
    value = base64.b64encode(
        gzip.compress(json.dumps(release, separators=(",", ":")).encode(), mtime=0)
    )
    return (base64.b64encode(value) if is_secret else value).decode()


def _moved(document: str, restore: RestoreContext) -> str:
    """A release's manifest with its namespaces mapped.

    It is edited in place, because loading and dumping YAML would change what some scalars mean.
    """
    root = yaml.compose(document, _Loader)
    if not isinstance(root, yaml.MappingNode):
        return document
    if shared := _shared_with_original(root, restore):
        restore.warn(f"{shared} stays with the original release, so an upgrade must not render it")
        return ""
    lines = _LINE_END.split(document)
    edits = {
        (node.end_mark.line, node.end_mark.column): (node, new)
        for node, new in _edits(root, restore)
    }
    for (line, end), (node, new) in sorted(edits.items(), reverse=True):
        start = lines[line].rindex(node.value, 0, end)
        text = new if node.style else json.dumps(new)
        lines[line] = lines[line][:start] + text + lines[line][start + len(node.value) :]
    return "".join(lines)


def _edits(node: yaml.Node, restore: RestoreContext) -> Iterator[tuple[yaml.ScalarNode, str]]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _edits(item, restore)
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(value, yaml.ScalarNode) and key.value in (*_NAMESPACE_KEYS, "name"):
            new = (restore.subject if key.value == "name" else restore.namespace)(value.value)
            if new != value.value:
                yield value, new
        elif key.value not in ("data", "stringData"):
            yield from _edits(value, restore)


def _shared_with_original(root: yaml.MappingNode, restore: RestoreContext) -> str:
    """Names a live object outside the copy, which both releases would otherwise claim."""
    group = _text(root, "apiVersion").rpartition("/")[0]
    kind, name = f"{_text(root, 'kind')}.{group}".rstrip("."), _text(root, "metadata", "name")
    namespace = _text(root, "metadata", "namespace") or restore.source.namespace
    moves = restore.namespace(namespace) != namespace
    if moves and dig(restore.saved(kind, name, namespace), "metadata", "namespace"):
        return ""
    live = restore.live(kind, name, restore.namespace(namespace))
    is_theirs = dig(live, "metadata", "annotations", _OWNER_NAMESPACE) == restore.source.namespace
    return str(Key.of(kind, name)) if is_theirs else ""


def _text(node: yaml.Node | None, *path: str) -> str:
    for name in path:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        node = next((value for key, value in pairs if key.value == name), None)
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""
