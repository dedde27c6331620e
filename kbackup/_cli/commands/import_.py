from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import EncryptionFlags, NewLabels, NewName, StoreFlags, option, pairs
from kbackup._cli.output import print_outcome, summary_of


def run(
    source: Annotated[
        str,
        Parameter(
            help="A Velero tarball or bucket; or a file or folder of manifests, or -.",
            allow_leading_hyphen=True,
        ),
    ],
    name: NewName = None,
    /,
    *,
    default_namespace: Annotated[
        str, option("--default-namespace", "-n", help="For manifests that name none.")
    ] = "default",
    label: NewLabels = None,
    encryption: EncryptionFlags = EncryptionFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Make an ordinary backup from one of Velero's, or from manifests. No volume data is imported.

    Examples:
      kbackup import s3://acme-velero/backups/nightly-0131 nightly-0131
      kbackup import manifests/ from-git
      helm template shop ./chart | kbackup import - rendered -n shop
    """
    options = {
        "labels": pairs(label, "=", "--label"),
        "progress": flags.progress,
        **encryption.arguments(),
    }
    print_outcome(
        lambda: kbackup.import_backup(
            source, flags.store, name, default_namespace=default_namespace, **options
        ),
        flags,
        summary_of,
    )
