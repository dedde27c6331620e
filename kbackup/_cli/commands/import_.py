from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import kbackup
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
class _ImportFilters(FilterFlags):
    """The usual filters without -n, whose meaning depends on the source here."""

    namespaces: Annotated[
        Many, option("--namespace", "--include-namespaces", help="Only these namespaces.")
    ] = None


def run(
    source: Annotated[
        str,
        Parameter(
            help="An etcd snapshot or data folder, or k3s's state.db; a Velero tarball or bucket; "
            "a file, folder or archive of manifests, such as a must-gather or Rancher's backup; "
            "or -.",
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
            help="--default-namespace for hand-written manifests, and else --namespace.",
            metavar="NAMESPACE",
        ),
    ] = None,
    default_namespace: Annotated[
        str | None, option(help="For manifests that name none. By default, default.")
    ] = None,
    encryption_config: Annotated[
        str | None, option(help="For a snapshot, or Rancher's backup.", metavar="FILE")
    ] = None,
    key_prefix: Annotated[
        str | None, option(help="Which cluster, if a snapshot has several.", metavar="/registry")
    ] = None,
    label: NewLabels = None,
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: _ImportFilters = _ImportFilters(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Make an ordinary backup from an etcd snapshot, another tool's backup, or manifests.

    No volume data is imported.

    Examples:
      kbackup import snapshot.db last-night -n shop
      kbackup import s3://acme-velero/backups/nightly-0131 nightly-0131
      helm template shop ./chart | kbackup import - rendered -n shop
    """
    options: dict[str, Any] = {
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
    options = _with_namespaces(options, namespaces) if namespaces else options

    def take() -> kbackup.Backup:
        return kbackup.import_backup(source, flags.store, name, **options)

    print_outcome(take, flags, summary_of)


def _with_namespaces(options: dict[str, Any], given: list[str]) -> dict[str, Any]:
    """Add -n, which is a filter unless it could be the default namespace."""
    from kbackup._importing.run import EitherNamespace

    if len(given) == 1 and not set(given[0]) & set(",*?[") and "default_namespace" not in options:
        return options | {"default_namespace": EitherNamespace(given[0])}
    return options | {"namespaces": [*given, *(options["namespaces"] or ())]}
