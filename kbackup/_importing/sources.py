"""Finding out what an import's source is, and reading it."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.envelope import digest
from kbackup._archive.writer import refuse_velero_prefix
from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._importing import velero
from kbackup._importing.etcd.database.recognising import GZIP, ImportSource, name_of
from kbackup._importing.manifest_files import Manifests
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.progress import Meter
from kbackup._model.results import Source
from kbackup.stores import KeyMissingError, Readable, Store, open_store


@dataclass
class Imported:
    """What an import found besides the objects."""

    catalog: Catalog
    warnings: list[str]
    record: Manifest | None = None
    """Velero's own description of the backup."""

    def source(self, origin: str, unique: str) -> Source:
        """Say where the objects came from. Its `id` is also the backup's series."""
        metadata = dig(self.record, "metadata") or {}
        marks = {**(metadata.get("labels") or {}), **(metadata.get("annotations") or {})}
        # Only the imports of one file or folder of manifests are versions of the same objects.
        stands_alone = self.record or _is_stream(origin) or "://" in origin
        place = unique if stands_alone else os.path.abspath(os.path.expanduser(origin))
        version = marks.get("velero.io/source-cluster-k8s-gitversion", "")
        return Source(id=digest(os.fsencode(place))[:16], name="imported", version=version)


class SourceReader:
    """Reads manifests, a Velero tarball or a Velero bucket into a backup's contents."""

    def __init__(
        self, writer: ContentsWriter, meter: Meter, namespace: str, name: str | None
    ) -> None:
        self._writer, self._meter, self._name = writer, meter, name
        self._manifests = Manifests(namespace)

    def read(self, source: ImportSource) -> Imported:
        if not isinstance(source, str | os.PathLike):
            return self._stream(source, name_of(source))
        location, path = os.fspath(source), expand_path(source)
        if "://" in location:
            return self._bucket(location)
        if (path / velero.RECORD).exists() or any(path.glob(f"backups/*/{velero.RECORD}")):
            return self._bucket(str(path.absolute()))
        if path.is_dir():
            self._manifests.read_path(path)
            return self._from_manifests()
        try:
            file = path.open("rb")
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        with file:
            imported = self._stream(file, str(path))
        if path.name == f"{path.parent.name}.tar.gz":
            imported.record = velero.read_velero_record(open_store(path.parent), "")
        return imported

    def _stream(self, stream: Any, where: str) -> Imported:
        buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        if buffered.peek(2)[:2] == GZIP:
            return self._archive(buffered, where)
        self._manifests.read(buffered, where)
        return self._from_manifests()

    def _from_manifests(self) -> Imported:
        objects, catalog = self._manifests.objects()
        self._write(objects)
        return Imported(catalog, self._manifests.warnings)

    def _bucket(self, url: str) -> Imported:
        """Read from the URL of Velero's prefix, of one backup's folder, or of its tarball."""
        address, mark, query, tarball = url, "", "", ""
        if "://" in url:
            address, mark, query = url.partition("?")
        if address.endswith(".tar.gz"):
            address, _, tarball = address.rpartition("/")
        store, folder = open_store(address + mark + query), ""
        record = velero.read_velero_record(store, folder)
        if record is None and not tarball:
            folder = f"backups/{self._choose(store)}/"
            record = velero.read_velero_record(store, folder)
        key = folder + (tarball or f"{dig(record, 'metadata', 'name')}.tar.gz")
        try:
            stream = store.open(key)
        except KeyMissingError:
            raise UsageError(f"There is no {key} in {store.url}.") from None
        with closing(stream):
            imported = self._archive(stream, key)
        imported.record = record
        return imported

    def _choose(self, store: Store) -> str:
        keys = (each.key.split("/") for each in store.list("backups/"))
        names = sorted(parts[1] for parts in keys if parts[2:] == [velero.RECORD])
        if self._name is not None and self._name in names:
            return self._name
        if len(names) == 1:
            return names[0]
        if not names:
            raise UsageError(f"There is no Velero backup in {store.url}.")
        raise UsageError(
            f"{store.url} holds Velero's backups {some_of(names, 20)}. Give one as the name, "
            f"or add /backups/NAME to the source.{suggestion(self._name or '', names)}"
        )

    def _archive(self, stream: Readable, where: str) -> Imported:
        archive = velero.Archive(where)
        if self._manifests.default_namespace != "default":
            archive.warnings.append("-n has no effect: it is for manifests that name no namespace.")
        self._write(archive.objects(stream))
        return Imported(archive.catalog, archive.warnings)

    def _write(self, objects: Iterable[tuple[Entry, bytes]]) -> None:
        def counted() -> Iterator[tuple[Entry, bytes]]:
            for pair in objects:
                self._meter.advance()
                yield pair

        self._writer.add_all(counted())


def _is_stream(origin: str) -> bool:
    """Return whether the source is standard input, an open descriptor or a named pipe."""
    if origin in ("-", "/dev/stdin") or origin.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return "://" not in origin and expand_path(origin).is_fifo()


def refuse_writing_beside(origin: str, store: Store) -> None:
    """Refuse a store inside the Velero prefix that is read. A store cannot tell that itself."""
    if origin == "-":
        return
    if "://" in origin:
        address, _, query = origin.partition("?")
    else:
        address, query = str(expand_path(origin).absolute()), ""
    root, marker, _ = f"{address}/".rpartition("/backups/")
    root = root if marker else address.rstrip("/")
    if f"{store.url.partition('?')[0]}/".startswith(f"{root}/"):
        refuse_velero_prefix(open_store(f"{root}?{query}".rstrip("?")))
