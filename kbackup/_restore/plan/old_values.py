"""What a mention of an old image, storage class, host or object name looks like."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from kbackup._kube.hosts import is_within
from kbackup._kube.manifests import Manifest

_DOTTED = re.compile(r"[\w*-]+(?:\.[\w-]+)+")
_ABOUT_IMAGES = re.compile("image|repository|registry", re.IGNORECASE)
_ABOUT_CLASSES = re.compile("storage.*class", re.IGNORECASE)
# These have domains of their own, which are no hosts to reach.
_NEVER_A_HOST = {"apiGroup", "apiGroups", "apiVersion", "finalizers", "group", "image", "key"}


class Text(NamedTuple):
    """A string in a manifest."""

    path: str
    value: str
    field: str
    holder: Manifest
    """The mapping that has the field."""

    @property
    def label(self) -> str:
        """What says what the value is: its path, and the name of a variable or a parameter."""
        return f"{self.path} {self.holder.get('name')}" if self.field == "value" else self.path


class Leftover(NamedTuple):
    """The old side of one mapping."""

    what: str
    name: str
    needle: str
    """What each mention contains."""
    is_in: Callable[[Text], bool]


def image_leftover(old: str, new_ones: Iterable[str]) -> Leftover:
    stem = old.rstrip("/") or old  # A chart or an operator often has the registry on its own.
    end = r"(?![\w.-])" if stem != old else ""
    anywhere = re.compile(rf"(?:(?<![\w./-])|(?<=//)){re.escape(stem)}{end}")
    with_tag = re.compile(rf"(?<![\w./@-]){re.escape(old)}[\w./-]*[:@]\w[\w.:-]*(?![\w./:@-])")
    # What a mapping gave may itself have the old prefix, as mirror.io/docker.io has.
    given = [new.rstrip("/") for new in new_ones if stem in new]

    def is_in(text: Text) -> bool:
        value = text.value
        for new in given:
            value = value.replace(new, " ")
        if text.field == "apiVersion" or not anywhere.search(value):
            return False
        if "." in stem or "/" in stem or _ABOUT_IMAGES.search(text.label):
            return True
        return any(  # A plain word, such as nginx, names much else.
            _ABOUT_IMAGES.search(line) and with_tag.search(line) for line in value.splitlines()
        )

    return Leftover("the image", old, stem, is_in)


def class_leftover(old: str) -> Leftover:
    word = re.escape(old)
    setting = re.compile(rf"(?i:storage.?class(?:.?name)?)\W+{word}(?![\w.-])")
    in_quota = f'["{old}.storageclass.storage.k8s.io/'

    def is_in(text: Text) -> bool:
        if text.value == old:
            return bool(_ABOUT_CLASSES.search(text.label)) or _names(text, "StorageClass")
        return in_quota in text.path or bool(setting.search(text.value))

    return Leftover("the storage class", old, old, is_in)


def host_leftover(old: str, mapping: Mapping[str, str]) -> Leftover:
    # What a mapping gave may lie below the old host, as copy.a.com does.
    given = [new for new in mapping.values() if is_within(new, old)]

    def is_in(text: Text) -> bool:
        return text.field not in _NEVER_A_HOST and any(
            is_within(host, old) and not any(is_within(host, new) for new in given)
            for host in _DOTTED.findall(text.value.lower())
        )

    return Leftover("the host", old, old.removeprefix("*."), is_in)


def name_leftover(qualified_kind: str, old: str) -> Leftover:
    kind = qualified_kind.partition(".")[0]
    word = {"PersistentVolumeClaim": "claim|pvc", "Service": "service(?!account)"}.get(kind, kind)
    # As in secretName, existingSecret or secretKeyRef.name.
    about = re.compile(rf"(?:{word})[^.]*(?:\.name)?$", re.IGNORECASE)

    def is_in(text: Text) -> bool:
        return text.value == old and (_names(text, kind) or bool(about.search(text.label)))

    return Leftover(f"the {kind}", old, old, is_in)


def _names(text: Text, kind: str) -> bool:
    return text.field == "name" and text.holder.get("kind") == kind
