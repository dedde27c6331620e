import kbackup
from kbackup._cli.options import At, BackupName, FilterFlags, Labels, MappingFlags, ReadingFlags
from kbackup._cli.output import print_outcome


def run(
    name: BackupName,
    /,
    *,
    at: At = None,
    label: Labels = None,
    mappings: MappingFlags = MappingFlags(),
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Restore a backup into a throwaway control plane, and report what would not come back.

    It needs no cluster, and never calls the webhooks or addresses that the backup names.

    Examples:
      kbackup drill latest --store s3://acme/prod
    """
    backup = flags.open(name, label, at)
    print_outcome(
        lambda: kbackup.drill(
            backup, progress=flags.progress, **mappings.arguments(), **filters.arguments()
        ),
        flags,
    )
