"""Reading the objects of a file, a folder, a stream or a bucket."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import IO, Any, cast

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.envelope import digest
from kbackup._archive.writer import refuse_velero_prefix
from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._importing import velero
from kbackup._importing.files import files_in_archive, files_in_folder
from kbackup._importing.manifest_files import Manifests
from kbackup._importing.packing import COMPRESSED_ENDINGS, Packed
from kbackup._importing.recognising import Recognised, Sort, recognised
from kbackup._importing.streams import name_of
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.progress import Meter
from kbackup._model.results import Gap, Source
from kbackup.stores import KeyMissingError, Store, open_store

# Rancher adds .enc to the name of a backup that has encrypted objects.
_FILE_ENDINGS = (*COMPRESSED_ENDINGS, *".tgz .tar .zip .gz.enc .yaml .yml .json".split())


@dataclass
class Imported:
    """What an import found besides the objects."""

    catalog: Catalog
    warnings: list[str]
    gaps: tuple[Gap, ...] = ()
    is_from_cluster: bool = True
    """False if some manifests are hand-written, and so may name no namespace."""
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
    """Reads any source but a cluster's database into a backup's contents."""

    def __init__(
        self, writer: ContentsWriter, meter: Meter, manifests: Manifests, name: str | None
    ) -> None:
        self._writer, self._meter, self._manifests, self._name = writer, meter, manifests, name

    def read(self, found: Recognised) -> Imported:
        source = found.source
        try:
            if not isinstance(source, str | os.PathLike):
                return self._stream(source, found.sort, name_of(source))
            return self._location(os.fspath(source), found.sort)
        except OSError as error:
            path = error.filename or name_of(source)
            raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None

    def _location(self, location: str, sort: Sort) -> Imported:
        path = expand_path(location)
        if sort == "bucket":
            return self._bucket(location if "://" in location else str(path.absolute()))
        if path.is_dir():
            self._manifests.read_all(files_in_folder(path, self._manifests.expansion))
            return self._from_manifests()
        with path.open("rb") as file:
            imported = self._stream(file, sort, str(path))
        if sort == "velero" and path.name == f"{path.parent.name}.tar.gz":
            imported.record = velero.read_velero_record(open_store(path.parent), "")
        return imported

    def _stream(self, stream: Any, sort: Sort, where: str) -> Imported:
        if sort == "database":
            raise UsageError(f"{where} is a cluster's database. Download it, and import the file.")
        manifests = self._manifests
        packed = Packed(stream, where, manifests.expansion)
        if sort == "velero":
            archive = velero.Archive(where)
            self._write(archive.objects(packed))
            return Imported(archive.catalog, archive.warnings)
        if packed.is_archive:
            manifests.read_all(files_in_archive(packed, where, manifests.expansion))
        else:
            manifests.read(packed.content, where)
        return self._from_manifests()

    def _from_manifests(self) -> Imported:
        manifests = self._manifests
        objects, catalog = manifests.objects()
        self._write(objects)
        return Imported(catalog, manifests.warnings, manifests.gaps, manifests.is_from_cluster)

    def _bucket(self, url: str) -> Imported:
        """Read from the URL of Velero's prefix, of one backup's folder, or of one file."""
        address, mark, query, tarball = url, "", "", ""
        if "://" in url:
            address, mark, query = url.partition("?")
        if "://" in url and address.endswith(_FILE_ENDINGS):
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
        with closing(stream), recognised(cast(IO[bytes], stream), key) as found:
            imported = self._stream(found.source, found.sort, key)
        imported.record = record if found.sort == "velero" else None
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
