from typing import Annotated

import kbackup
from kbackup._cli.options import BackupName, EncryptionFlags, Labels, StoreFlags, option
from kbackup._cli.output import print_outcome, summary_of


def run(
    name: BackupName,
    /,
    *,
    to: Annotated[str, option(help="The other store.", metavar="URL")],
    new_name: Annotated[str | None, option("--as", help="Its name there.", metavar="NAME")] = None,
    label: Labels = None,
    encryption: EncryptionFlags = EncryptionFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Copy a backup to another store, checked on both sides. Objects need no key.

    An encrypted backup stays encrypted. A key or a passphrase encrypts the copy.

    Examples:
      kbackup copy latest --store s3://acme/prod --to gs://acme-offsite/prod
      kbackup copy monday --to s3://acme/prod --encrypt-to KEY
    """
    backup, keys = flags.open(name, label), encryption.arguments()
    print_outcome(
        lambda: kbackup.copy(backup, to, new_name, progress=flags.progress, **keys),
        flags,
        summary_of,
    )
