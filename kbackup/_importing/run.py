"""Importing one source as a backup, whatever its sort."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.envelope import digest
from kbackup._archive.layout import generated_name
from kbackup._archive.objects import spool
from kbackup._archive.overview import refresh_hints
from kbackup._archive.protection import Protection
from kbackup._archive.records import Contents, Details
from kbackup._archive.writer import BackupWriter
from kbackup._backups.opened import OpenedBackup
from kbackup._backups.part import part_of
from kbackup._base.errors import UsageError
from kbackup._base.text import some_of, with_bytes_escaped
from kbackup._capture.describe import volume_warnings
from kbackup._display.progress import ProgressOption, reporting
from kbackup._importing import velero
from kbackup._importing.imported import ImportedContents
from kbackup._importing.manifest_files import Manifests
from kbackup._importing.recognising import Recognised, recognised
from kbackup._importing.sources import Imported, SourceReader, refuse_writing_beside
from kbackup._importing.streams import ImportSource, name_of
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup.stores import Store


class EitherNamespace(str):
    """The command's -n: a filter for what came from a cluster, and else the default namespace."""


class ImportOptions(NamedTuple):
    """The checked arguments of `import_backup`."""

    filters: Filters
    default_namespace: str
    encryption_config: str | os.PathLike[str] | None
    key_prefix: str | None
    cluster_name: str
    labels: Mapping[str, str]

    def filters_for(self, is_from_cluster: bool) -> Filters:
        if not (is_from_cluster and isinstance(self.default_namespace, EitherNamespace)):
            return self.filters
        namespaces = (str(self.default_namespace), *self.filters.namespaces)
        return self.filters.model_copy(update={"namespaces": namespaces})

    def warnings_about(self, manifests: Manifests) -> list[str]:
        """Say so if -n was not a filter, and a filter would have left objects out."""
        given = self.default_namespace
        if not isinstance(given, EitherNamespace) or manifests.is_from_cluster:
            return []
        others = sorted(manifests.namespaces - {given})
        if self.filters.namespaces or not others:
            return []
        return [
            f"Objects of other namespaces were not left out: {some_of(others)}. With hand-written "
            "manifests, -n only places those that name no namespace. To import one namespace, "
            f"use --namespace {given}."
        ]


def import_source(
    source: ImportSource,
    store: Store,
    name: str | None,
    options: ImportOptions,
    protection: Protection,
    progress: ProgressOption,
) -> tuple[OpenedBackup, str]:
    """Store the source's objects. Also returns the end of a sentence if the backup is partial."""
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "-"
    refuse_writing_beside(origin, store)
    protection.check_name(name)
    stored_as = generated_name("import") if name is None else name
    refusal = protection.refusal(store, "import")
    with (
        BackupWriter(
            store,
            stored_as,
            protection.recipients,
            signer=protection.signer_in(store),
            secrets_refusal=refusal,
        ) as writer,
        recognised(source) as found,
    ):
        _refuse_options(found, options)
        with reporting(progress) as callback, Meter(callback, "import") as meter:
            if found.is_database:
                # It needs the sandbox extra, which other imports do without.
                from kbackup._importing.etcd.writing import write_snapshot

                keys, prefix = options.encryption_config, options.key_prefix
                filters = options.filters_for(is_from_cluster=True)
                written = write_snapshot(found.source, writer, filters, keys, prefix, meter)
            else:
                written = _write_objects(found, origin, name, options, writer, meter)
        record = writer.commit(
            written.contents,
            source=written.source,
            series=written.series,
            cluster_name=options.cluster_name,
            labels=options.labels,
            created=written.created,
        )
    refresh_hints(store)
    opened = OpenedBackup.just_written(writer, record, written.details, protection.keyring)
    if opened.info.complete:
        return opened, ""
    return opened, written.problem or f"lacks {some_of(opened.info.gaps, 3)}"


def _refuse_options(found: Recognised, options: ImportOptions) -> None:
    where, namespace = name_of(found.source), options.default_namespace
    if found.is_database and namespace != "default" and not isinstance(namespace, EitherNamespace):
        raise UsageError(
            f"--default-namespace is for manifests, and {where} is a cluster's database. "
            "To import one namespace, use --namespace."
        )
    if options.key_prefix is not None and not found.is_database:
        raise UsageError(
            f"--key-prefix is for etcd snapshots, and {where} is not one, or its start is damaged."
        )


def _write_objects(
    found: Recognised,
    origin: str,
    name: str | None,
    options: ImportOptions,
    writer: BackupWriter,
    meter: Meter,
) -> ImportedContents:
    def read(into: ContentsWriter) -> Imported:
        manifests = Manifests(str(options.default_namespace), options.encryption_config)
        imported = SourceReader(into, meter, manifests, name).read(found)
        if options.encryption_config is not None and not manifests.is_from_rancher:
            raise UsageError(
                "--encryption-config is for etcd snapshots and Rancher's backups, and "
                f"{name_of(found.source)} is neither, or its start is damaged."
            )
        if not into.counts:
            lacks = [f"It lacks {some_of(imported.gaps, 2)}."] if imported.gaps else []
            why = " ".join([*lacks, *imported.warnings])
            raise UsageError(f"There are no objects in {origin}. {why}".strip())
        imported.warnings += options.warnings_about(manifests)
        return imported

    if options.filters_for(is_from_cluster=True) == Filters():
        imported = read(writer.contents)
        details = _details_of(imported)
    else:
        imported, details = _write_part(read, name_of(found.source), options, writer.contents)
    warnings = (*imported.warnings, *volume_warnings(writer.contents.counts))
    # Both may name files, whose names need not be UTF-8.
    gaps = (g.model_copy(update={"reason": with_bytes_escaped(g.reason)}) for g in details.gaps)
    said = {"warnings": tuple(map(with_bytes_escaped, warnings)), "gaps": tuple(gaps)}
    details = details.model_copy(update=said)
    contents = writer.contents.finish(details, imported.catalog, point_in_time=False)
    came_from = imported.source(origin, unique=writer.id)
    series = came_from.id
    if details.filters != Filters():  # One part of a source must not retire another.
        series = digest(f"{series} {details.filters}".encode())[:16]
    problem = "".join(gap.reason for gap in velero.gaps_of(imported.record))
    return ImportedContents(
        contents, details, came_from, series, velero.started_at(imported.record), problem
    )


def _write_part(
    read: Callable[[ContentsWriter], Imported],
    where: str,
    options: ImportOptions,
    writer: ContentsWriter,
) -> tuple[Imported, Details]:
    """Hold the whole source in memory, and write only what the filters select and what it needs."""
    results: list[Imported] = []

    def hold(into: ContentsWriter) -> Contents:
        results.append(read(into))
        return into.finish(_details_of(results[0]), results[0].catalog, point_in_time=False)

    whole = spool(where, hold)
    part = part_of(whole, options.filters_for(results[0].is_from_cluster))
    writer.add_all(whole.read(part.entries))
    return results[0], part.details


def _details_of(imported: Imported) -> Details:
    gaps = (*velero.gaps_of(imported.record), *imported.gaps)
    return Details(gaps=gaps, exhaustive=False, imported=True)
