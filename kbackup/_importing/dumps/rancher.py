"""The layout of the backups of Rancher's backup operator: a file of JSON for each object."""

import base64
import os
import re
import uuid
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, each, key_of, kind_of
from kbackup._model.results import Gap

if TYPE_CHECKING:
    from kbackup._importing.etcd.encryption import EncryptionKeys

_PATH = re.compile(r"(?:^|/)([a-z0-9-]+)\.([a-z0-9.-]*)#v[a-z0-9]+/(?:([^/]+)/)?([^/]+)\.json$")


class RancherFile(NamedTuple):
    """The object that a file's path stands for."""

    resource: str
    group: str
    namespace: str | None
    name: str

    def gap(self, reason: str) -> Gap:
        return Gap(
            group=self.group, resource=self.resource, namespace=self.namespace, reason=reason
        )


def rancher_file(path: str) -> RancherFile | None:
    found = _PATH.search(path)
    return RancherFile(*found.groups()) if found else None


class RancherKeys:
    """Opens the files that the operator encrypted, as an API server does at rest."""

    def __init__(self, config: str | os.PathLike[str] | None) -> None:
        self._config = config

    @cached_property
    def _keys(self) -> "EncryptionKeys":
        # It needs the sandbox extra, which a plain backup does without.
        from kbackup._importing.etcd.encryption import EncryptionKeys

        return EncryptionKeys.read(self._config)

    def opened(self, content: bytes, file: RancherFile) -> bytes | Gap:
        """Return the object's JSON, or the gap that it leaves."""
        if not content.startswith(b'"'):
            return content
        try:
            value = base64.b64decode(content.strip().strip(b'"'), validate=True)
        except ValueError:
            return file.gap("damaged")
        if value.startswith(b"{"):  # The identity provider wrote it.
            return value
        if self._config is None:
            return file.gap("encrypted; pass --encryption-config")
        from kbackup._importing.etcd.encryption import UndecryptableError

        bound_to = "#".join(filter(None, (file.namespace, file.name)))
        try:
            return self._keys.decrypt(bound_to.encode(errors="replace"), value)
        except UndecryptableError as error:
            return file.gap(str(error))


def give_uids(manifests: list[Manifest]) -> None:
    """Replace the UIDs that the operator removed, or the objects would count as hand-written.

    An object gets the UID by which others refer to it, or else one made from its name.
    """
    known = dict(pair for manifest in manifests for pair in _referred_to(manifest))
    for manifest in manifests:
        key = key_of(manifest)
        made = str(uuid.uuid5(uuid.NAMESPACE_URL, "/".join(key)))
        manifest["metadata"].setdefault("uid", known.get(key, made))


def _referred_to(manifest: Manifest) -> Iterator[tuple[Key, str]]:
    own = key_of(manifest)
    references = list(each(manifest, "metadata", "ownerReferences"))
    if own.qualified_kind == "PersistentVolume":
        references += each(manifest, "spec", "claimRef")
    for reference in references:
        if all(isinstance(reference.get(name), str) for name in ("apiVersion", "name", "uid")):
            for namespace in (str(dig(reference, "namespace") or own.namespace), ""):
                yield Key.of(kind_of(reference), reference["name"], namespace), reference["uid"]
