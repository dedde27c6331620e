import kbackup
from kbackup._cli.options import Labels, StoreFlags, pairs
from kbackup._cli.output import print_result, print_view


def run(*, label: Labels = None, flags: StoreFlags = StoreFlags()) -> None:
    """List the backups in a store, newest first.

    Examples:
      kbackup list --store s3://acme/prod
      kbackup list --label schedule=hourly -o json
    """
    backups = kbackup.backups(flags.store, labels=pairs(label, "=", "--label"))
    if flags.output == "table":
        print_view(backups._view(None), to_stderr=not backups)
    else:
        print_result(backups, flags)
