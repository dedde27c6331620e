from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import kbackup
from kbackup._base.errors import UsageError
from kbackup._cli.options import (
    EncryptionFlags,
    FilterFlags,
    Many,
    NewLabels,
    NewName,
    StoreFlags,
    option,
    pairs,
)
from kbackup._cli.output import print_outcome, summary_of


@dataclass(frozen=True, kw_only=True)
class _SnapshotFilters(FilterFlags):
    """The usual filters without -n, whose meaning depends on the source here."""

    namespaces: Annotated[
        Many, option("--namespace", "--include-namespaces", help="Only these namespaces.")
    ] = None


def run(
    source: Annotated[
        str,
        Parameter(
            help="An etcd snapshot or data folder, or k3s's state.db; a Velero tarball or bucket; "
            "a file or folder of manifests; or -.",
            allow_leading_hyphen=True,
        ),
    ],
    name: NewName = None,
    /,
    *,
    namespaces: Annotated[
        Many,
        option(
            "-n",
            help="--namespace for a snapshot, and --default-namespace for manifests.",
            metavar="NAMESPACE",
        ),
    ] = None,
    default_namespace: Annotated[
        str | None, option(help="For manifests that name none. By default, default.")
    ] = None,
    encryption_config: Annotated[
        str | None, option(help="The EncryptionConfiguration of a snapshot.", metavar="FILE")
    ] = None,
    key_prefix: Annotated[
        str | None, option(help="Which cluster, if a snapshot has several.", metavar="/registry")
    ] = None,
    label: NewLabels = None,
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: _SnapshotFilters = _SnapshotFilters(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Make an ordinary backup from an etcd snapshot, one of Velero's, or manifests.

    No volume data is imported. Only a snapshot takes filters.

    Examples:
      kbackup import snapshot.db last-night -n shop
      kbackup import s3://acme-velero/backups/nightly-0131 nightly-0131
      helm template shop ./chart | kbackup import - rendered -n shop
    """
    from kbackup._importing.etcd.database.recognising import recognised

    options = {
        "encryption_config": encryption_config,
        "key_prefix": key_prefix,
        "cluster_name": flags.cluster_name,
        "labels": pairs(label, "=", "--label"),
        "progress": flags.progress,
        **({} if default_namespace is None else {"default_namespace": default_namespace}),
        **encryption.arguments(),
        **flags.signing,
        **filters.arguments(),
    }

    def take() -> kbackup.Backup:
        if not namespaces:
            return kbackup.import_backup(source, flags.store, name, **options)
        with recognised(source) as found:
            meant = _with_namespaces(options, namespaces, found.is_database)
            return kbackup.import_backup(found.source, flags.store, name, **meant)

    print_outcome(take, flags, summary_of)


def _with_namespaces(options: dict[str, Any], given: list[str], is_database: bool) -> Any:
    if is_database:
        return options | {"namespaces": [*given, *(options["namespaces"] or ())]}
    if len(given) > 1 or "default_namespace" in options:
        raise UsageError("Manifests take one default namespace, from -n or --default-namespace.")
    return options | {"default_namespace": given[0]}
