"""Objects from files of manifests, as people, kubectl and the tools that collect them write."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from kbackup._base.errors import UsageError
from kbackup._base.limited_reading import TooLargeError, read_limited
from kbackup._base.text import counted, some_of
from kbackup._importing.documents import (
    Documents,
    FoundObject,
    is_empty_list,
    is_meant_as_object,
    looks_like_manifest,
)
from kbackup._importing.dumps import support_bundles
from kbackup._importing.dumps.cluster_info import files_of_dumps, refuse_cut_dump, without_logs
from kbackup._importing.dumps.rancher import RancherFile, RancherKeys, give_uids, rancher_file
from kbackup._importing.dumps.redactions import MASK, without_redactions
from kbackup._importing.files import SourceFile
from kbackup._importing.mirrors import refuse_differing_mirrors, without_mirrors
from kbackup._importing.packing import Expansion
from kbackup._importing.pages import ListPage, gaps_between
from kbackup._importing.placing import Placer, indexed
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import key_of
from kbackup._kube.yaml.reading import AliasBudget, read_documents
from kbackup._model.results import Gap

MAX_FILE_BYTES = 1 << 30

# Common neighbours of manifests, which may have some of their fields.
_TOOL_FILES = ("chart.yaml", "values.yaml", "kustomization.yaml", "kustomization.yml")


class _FailedFile(NamedTuple):
    """A file among others that could not be read as manifests."""

    path: str
    error: UsageError
    looks_like_manifest: bool
    is_harmless: bool = False
    """Whether it is to be ignored, unless it is at a place where a tool writes objects."""


class Manifests:
    """Collects manifests from files, and then settles which are to be stored."""

    def __init__(
        self, default_namespace: str, encryption_config: str | os.PathLike[str] | None = None
    ) -> None:
        self._default_namespace, self._keys = default_namespace, RancherKeys(encryption_config)
        self.expansion, self._aliases, self._credited = Expansion(), AliasBudget(), 0
        self.warnings: list[str] = []
        self.is_from_rancher = self._is_from_troubleshoot = self._is_bundle = False
        self._found: list[FoundObject] = []
        self._ignored: list[str] = []
        self._unopened: list[str] = []
        self._opened: list[str] = []
        self._pages: list[tuple[str, ListPage]] = []
        self._unreadable: list[_FailedFile] = []
        self._lacking: dict[Gap, list[str]] = defaultdict(list)
        """The names of the objects in each gap, if they are known."""

    @property
    def is_from_cluster(self) -> bool:
        """Whether the objects were read from a cluster. Known once `objects` was called."""
        return all("uid" in each.manifest["metadata"] for each in self._found)

    @property
    def namespaces(self) -> set[str]:
        """The namespaces that hold objects. Known once `objects` was called."""
        return {key_of(each.manifest).namespace for each in self._found} - {""}

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return tuple(
            gap.model_copy(update={"reason": f"{some_of(names, 3)}, {gap.reason}"})
            if names
            else gap
            for gap, names in self._lacking.items()
        )

    def read(self, stream: IO[bytes], where: str) -> None:
        """Read a file that was named by itself, and so must hold nothing but objects."""
        documents = Documents()
        for line, document in self._parsed(self._content(stream, where), where):
            documents.add(document, f"{where}, line {line}")
        refuse_cut_dump([page.kind for page in documents.pages], where)
        self._keep(documents)

    def read_all(self, files: Iterable[SourceFile]) -> None:
        """Read the manifests among the files of a folder or an archive."""
        for file in files:
            self._is_from_troubleshoot |= bool(
                support_bundles.SIGN_OF_TROUBLESHOOT.search(file.path)
            )
            if file.stream is None:
                self._unopened.append(file.path)
                continue
            self._opened.append(file.path)
            content = self._content(file.stream, file.where)
            if in_rancher := rancher_file(file.path):
                self._read_ranchers(file, in_rancher, content)
            elif gap := support_bundles.gap_noted_in(file.path, content):
                self._lacking[gap] = []
            else:
                self._read_among_others(file, content)

    def _read_ranchers(self, file: SourceFile, place: RancherFile, content: bytes) -> None:
        self.is_from_rancher = True
        opened = self._keys.opened(content, place)
        if isinstance(opened, Gap):
            self._lacking[opened].append(place.name)
        elif opened.strip():
            self._read_among_others(file, opened, must_hold_objects=True)
        else:
            self._lacking[place.gap("empty")].append(place.name)

    def _read_among_others(
        self, file: SourceFile, content: bytes, must_hold_objects: bool = False
    ) -> None:
        documents, is_meant = Documents(file.path), must_hold_objects
        try:
            parsed = self._parsed(content, file.where)
            is_meant |= any(is_meant_as_object(document) for _, document in parsed)
            for line, document in parsed if is_meant else ():
                documents.add(document, f"{file.where}, line {line}")
            refuse_cut_dump([page.kind for page in documents.pages], file.where)
        except UsageError as error:
            is_alike = is_meant or looks_like_manifest(content)
            self._unreadable.append(
                _FailedFile(file.path, error, is_alike, file.name in _TOOL_FILES)
            )
            return
        if is_meant:
            self._keep(documents)
        elif is_empty_list(content, [document for _, document in parsed]):
            self._ignored.append(file.path)
        else:
            lack = UsageError(f"{file.where} should hold objects, but is empty or cut short.")
            self._unreadable.append(_FailedFile(file.path, lack, False, is_harmless=True))

    def _content(self, stream: IO[bytes], where: str) -> bytes:
        try:
            return read_limited(stream, MAX_FILE_BYTES)
        except TooLargeError as error:
            raise UsageError(f"{where} {error}.") from None

    def _parsed(self, content: bytes, where: str) -> list[tuple[int, object]]:
        # Aliases must not multiply what a compression has multiplied already.
        credit = min(len(content), self.expansion.packed - self._credited)
        self._aliases.add_input(content[:credit])
        self._credited += credit
        return read_documents(without_logs(content, where), where, self._aliases)

    def _keep(self, documents: Documents) -> None:
        self._found += documents.found
        self._pages += ((documents.path, page) for page in documents.pages)
        self._ignored += documents.ignored
        self.warnings += documents.warnings

    def objects(self) -> tuple[list[tuple[Entry, bytes]], Catalog]:
        self._follow_layout()
        self._settle_unreadable()
        placer = Placer(self._found, self._default_namespace)
        unique = self._unique(placer.placed())
        self.warnings += placer.warnings
        if not self._is_bundle:
            refuse_differing_mirrors([(entry, found) for found, entry, _ in unique])
        for gap in gaps_between((page for _, page in self._pages), placer.catalog):
            self._lacking[gap] = []
        whole = list(self._unredacted(unique))
        objects = list(without_mirrors(whole))
        if mirrors := len(whole) - len(objects):
            self.warnings.append(
                f"Left out, as second copies under another API group: {counted(mirrors, 'object')}."
            )
        if ignored := self._ignored + self._unopened:
            files = counted(len(ignored), "file")
            self.warnings.append(f"Ignored {files} without manifests: {some_of(ignored, 10)}.")
        return sorted(objects, key=lambda pair: (pair[0].type.id, pair[0].key)), placer.catalog

    def _follow_layout(self) -> None:
        """In a bundle, keep only what its tool read from the cluster's API."""
        if self.is_from_rancher or self._is_from_troubleshoot:
            holds = rancher_file if self.is_from_rancher else support_bundles.IN_TROUBLESHOOT.search
            others = [e.path for e in self._found] + [e.path for e in self._unreadable]
            self._ignored += dict.fromkeys(path for path in others if not holds(path))
            self._found = [each for each in self._found if holds(each.path)]
            self._unreadable = [each for each in self._unreadable if holds(each.path)]
            self._pages = [(path, page) for path, page in self._pages if holds(path)]
        if self.is_from_rancher:
            give_uids([each.manifest for each in self._found])
        stored = [each for each in self._found if "uid" in each.manifest["metadata"]]
        is_gathered = any(support_bundles.IN_MUST_GATHER.search(each.path) for each in stored)
        self._is_bundle = self.is_from_rancher or self._is_from_troubleshoot or is_gathered
        views = [key_of(e.manifest) for e in self._found if "uid" not in e.manifest["metadata"]]
        if self._is_bundle and stored and views:
            self._found = stored
            self.warnings.append(
                f"Left out {counted(len(views), 'object')} with no UID, which the cluster did not "
                f"store: {some_of(views)}."
            )

    def _settle_unreadable(self) -> None:
        """Refuse a damaged manifest. In a bundle, which nobody can mend, it is a gap instead."""
        sound = {each.path for each in self._found} if self._is_from_troubleshoot else set()
        places = self._places_of_objects()
        for path, error, is_alike, is_harmless in self._unreadable:
            may_be_anything = self._is_bundle or ".json" in path.rpartition("/")[2].lower()
            is_stray = path not in places and (is_harmless or (may_be_anything and not is_alike))
            # Troubleshoot writes custom resources twice, and its masks often break the YAML.
            if is_stray or f"{path.removesuffix('.yaml')}.json" in sound:
                self._ignored.append(path)
            elif not self._is_bundle:
                raise error
            else:
                reason = f"what is in a damaged file ({str(error).removesuffix('.')})"
                place = rancher_file(path)
                gap = place.gap(reason) if place else support_bundles.gap_of_damaged(path, reason)
                self._lacking[gap] = []

    def _places_of_objects(self) -> set[str]:
        """Return the files that must hold objects, by the layout of the tool that wrote them."""
        stored = {each.path for each in self._found if "uid" in each.manifest["metadata"]}
        places = files_of_dumps(self._opened)
        if self._is_from_troubleshoot or any(map(support_bundles.IN_TROUBLESHOOT.search, stored)):
            places.update(filter(support_bundles.is_place_in_troubleshoot, self._opened))
        if any(map(support_bundles.is_place_in_must_gather, stored)):
            places.update(filter(support_bundles.is_place_in_must_gather, self._opened))
        return places

    def _unique(
        self, placed: Iterable[tuple[FoundObject, Entry, bytes]]
    ) -> Iterable[tuple[FoundObject, Entry, bytes]]:
        """Take each object once. A bundle's tool may have read it several times."""
        unique: dict[Key, tuple[FoundObject, Entry, bytes]] = {}
        for found, entry, body in placed:
            first, _, first_body = unique.setdefault(entry.key, (found, entry, body))
            if first_body != body and not self._is_bundle:
                raise UsageError(
                    f"{entry.key} is defined twice, and differently: in {first.where}, "
                    f"and in {found.where}."
                )
            if _revision(found) > _revision(first):
                unique[entry.key] = found, entry, body
        return unique.values()

    def _unredacted(
        self, placed: Iterable[tuple[FoundObject, Entry, bytes]]
    ) -> Iterator[tuple[Entry, bytes]]:
        """Leave out each object whose redacted values would be restored as if they were real."""
        trimmed = 0
        for found, entry, body in placed:
            is_collected = self._is_bundle or "uid" in found.manifest["metadata"]
            real = without_redactions(found.manifest) if is_collected else found.manifest
            if real is found.manifest:
                yield entry, body
            elif real is not None:
                trimmed += 1
                yield indexed(entry.type, real, found.where)
            else:
                gap = Gap(
                    group=entry.type.group,
                    resource=entry.type.resource,
                    namespace=None if MASK.search(entry.namespace) else entry.namespace or None,
                    reason="with values that were redacted when they were collected",
                )
                self._lacking[gap].append(entry.name)
        if trimmed:
            self.warnings.append(
                f"Redacted values that a restore does not need were taken out of "
                f"{counted(trimmed, 'object')}."
            )


def _revision(found: FoundObject) -> int:
    text = str(found.manifest["metadata"].get("resourceVersion"))
    return int(text) if text.isdecimal() and len(text) < 30 else 0
