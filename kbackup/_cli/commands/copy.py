import os
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.completing import backup_names
from kbackup._cli.options import EncryptionFlags, FilterFlags, Labels, ReadingFlags, option, pairs
from kbackup._cli.output import print_outcome, summary_of
from kbackup._cli.settings_cluster import refuse_narrowing


def run(
    name: Annotated[
        str | None, Parameter(help="The backup's name, or latest.", completer=backup_names)
    ] = None,
    /,
    *,
    to: Annotated[str, option(help="The other store.", metavar="URL")],
    every: Annotated[bool, option("--all", help="Every backup that is not there yet.")] = False,
    new_name: Annotated[str | None, option("--as", help="Its name there.", metavar="NAME")] = None,
    label: Labels = None,
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Copy backups to another store, checked on both sides. They keep their keys and signatures.

    --writer-key, --encrypt-to or --passphrase gives the copies new keys, and filters copy a part.
    --passphrase takes $KBACKUP_NEW_PASSPHRASE, if that is set.

    Examples:
      kbackup copy latest --store s3://acme/prod --to gs://acme-offsite/prod
      kbackup copy --all --to s3://acme/new --identity old.txt --writer-key new-prod.key
      kbackup copy monday -n shop --to s3://shop/backups --identity key.txt --encrypt-to KEY
    """
    if every == (name is not None) or (every and new_name is not None):
        raise kbackup.UsageError("Give either a backup's name or --all. Only one takes --as.")
    keys = encryption.arguments(known=os.environ.get("KBACKUP_NEW_PASSPHRASE"))
    given = {"progress": flags.progress, **keys, **filters.arguments()}
    if name is not None:
        backup = flags.open(name, label)
        print_outcome(
            lambda: kbackup.copy(backup, to, new_name, writer_key=flags.writer_key, **given),
            flags,
            summary_of,
        )
        return
    refuse_narrowing(flags, "Nothing was copied")
    given |= {"cluster_name": flags.cluster_name, "labels": pairs(label, "=", "--label")}
    given |= {"old_passphrase": flags.keys["passphrase"], **flags.checking}
    print_outcome(
        lambda: kbackup.copy_all(flags.store, to, **given),
        flags,
        lambda result: "" if flags.quiet and result.complete else None,
    )
