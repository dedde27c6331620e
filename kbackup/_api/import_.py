"""Making an ordinary backup from Velero's, or from manifests."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import IO, Any

from kbackup._api.backup import checked_labels, warn_about
from kbackup._api.stored_backup import Backup, load_backup
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.encryption import Identities, Recipients
from kbackup._archive.layout import generated_name
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details, digest
from kbackup._archive.writer import BackupWriter, refuse_velero_prefix
from kbackup._base.arguments import checked, expand_path
from kbackup._base.errors import PartialError, UsageError, suggestion
from kbackup._base.schema import OneOrMany, listed
from kbackup._base.text import some_of
from kbackup._capture.describe import volume_warnings
from kbackup._display.progress import ProgressOption, reporting
from kbackup._importing import velero
from kbackup._importing.manifest_files import Manifests
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.progress import Meter
from kbackup._model.results import Source
from kbackup.stores import KeyMissingError, Readable, Store, StoreLike, open_store

_GZIP = b"\x1f\x8b"


@dataclass
class _Imported:
    catalog: Catalog
    warnings: list[str]
    record: Manifest | None = None


@checked
def import_backup(
    source: str | os.PathLike[str] | IO[bytes],
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    default_namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
) -> Backup:
    """Import a Velero tarball, the URL of a backup in a Velero bucket, or manifests.

    Manifests may be a file, a folder, a binary stream, or "-" for standard input.
    """
    opened, labels = open_store(store), checked_labels(labels)
    recipients = Recipients.make(listed(encrypt_to), passphrase)
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "-"
    _refuse_writing_beside(origin, opened)
    with BackupWriter(
        opened, generated_name("import") if name is None else name, recipients
    ) as attempt:
        writer = attempt.contents()
        with reporting(progress) as callback, Meter(callback, "import") as meter:
            imported = _Reader(writer, meter, default_namespace, name).read(source)
        if not writer.counts:
            raise UsageError(
                f"There are no objects in {origin}. {' '.join(imported.warnings)}".strip()
            )
        details = Details(
            gaps=velero.gaps_of(imported.record),
            warnings=(*imported.warnings, *volume_warnings(writer)),
            exhaustive=False,
        )
        metadata = dig(imported.record, "metadata") or {}
        marks = {**(metadata.get("labels") or {}), **(metadata.get("annotations") or {})}
        # Only the imports of one file or folder of manifests are versions of the same objects.
        stands_alone = imported.record or _is_stream(origin) or "://" in origin
        place = attempt.id if stands_alone else os.path.abspath(os.path.expanduser(origin))
        identity = digest(os.fsencode(place))[:16]
        record = attempt.commit(
            created=velero.started_at(imported.record) or attempt.started,
            source=Source(
                id=identity,
                name="imported",
                version=marks.get("velero.io/source-cluster-k8s-gitversion", ""),
            ),
            series=identity,
            labels=labels,
            contents=writer.finish(details, imported.catalog, point_in_time=False),
        )
    warn_about(attempt, writer, details)
    result = load_backup(
        BackupReader(opened, record, Identities(passphrase=passphrase)), unlock=False
    )
    result = result.model_copy(
        update={"gaps": details.gaps, "warnings": (*details.warnings, *attempt.warnings)}
    )
    if not (result.complete or allow_partial):
        raise PartialError(
            f"The backup {result.name!r} is stored, but {details.gaps[0].reason}.", result
        )
    return result


class _Reader:
    def __init__(
        self, writer: ContentsWriter, meter: Meter, namespace: str, name: str | None
    ) -> None:
        self._writer, self._meter, self._name = writer, meter, name
        self._manifests = Manifests(namespace)

    def read(self, source: str | os.PathLike[str] | IO[bytes]) -> _Imported:
        if not isinstance(source, str | os.PathLike):
            return self._stream(source, "the stream")
        if source == "-":
            return self._stream(sys.stdin.buffer, "standard input")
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
            imported.record = velero.read_record(open_store(path.parent), "")
        return imported

    def _stream(self, stream: Any, where: str) -> _Imported:
        buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        if buffered.peek(2)[:2] == _GZIP:
            return self._archive(buffered, where)
        self._manifests.read(buffered, where)
        return self._from_manifests()

    def _from_manifests(self) -> _Imported:
        objects, catalog = self._manifests.objects()
        self._write(objects)
        return _Imported(catalog, self._manifests.warnings)

    def _bucket(self, url: str) -> _Imported:
        """The URL is of Velero's prefix, of one backup's folder, or of its tarball."""
        address, mark, query = url.partition("?") if "://" in url else (url, "", "")
        address, _, tarball = (
            address.rpartition("/") if address.endswith(".tar.gz") else (address, "", "")
        )
        store, folder = open_store(address + mark + query), ""
        record = velero.read_record(store, folder)
        if record is None and not tarball:
            folder = f"backups/{self._choose(store)}/"
            record = velero.read_record(store, folder)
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
        if self._name in names or len(names) == 1:
            return str(self._name) if self._name in names else names[0]
        if not names:
            raise UsageError(f"There is no Velero backup in {store.url}.")
        raise UsageError(
            f"{store.url} holds Velero's backups {some_of(names, 20)}. Give one as the name, "
            f"or add /backups/NAME to the source.{suggestion(self._name or '', names)}"
        )

    def _archive(self, stream: Readable, where: str) -> _Imported:
        archive = velero.Archive(where)
        self._write(archive.objects(stream))
        return _Imported(archive.catalog, archive.warnings)

    def _write(self, objects: Iterable[tuple[Entry, bytes]]) -> None:
        def counted() -> Iterator[tuple[Entry, bytes]]:
            for pair in objects:
                self._meter.advance()
                yield pair

        self._writer.add_all(counted())


def _is_stream(origin: str) -> bool:
    """Whether it is standard input, an open descriptor or a named pipe."""
    if origin in ("-", "/dev/stdin") or origin.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return "://" not in origin and expand_path(origin).is_fifo()


def _refuse_writing_beside(source: str, store: Store) -> None:
    """The store itself can tell that it is Velero's prefix, but not that it lies inside one."""
    address = source.partition("?")[0] if "://" in source else str(expand_path(source).absolute())
    root, marker, _ = f"{address}/".rpartition("/backups/")
    root = root if marker else address.rstrip("/")
    if f"{store.url.partition('?')[0]}/".startswith(f"{root}/") and source != "-":
        query = source.partition("?")[2] if "://" in source else ""
        refuse_velero_prefix(open_store(f"{root}?{query}".rstrip("?")))
