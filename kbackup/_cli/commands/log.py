import kbackup
from kbackup._cli.options import BackupName, FilterFlags, Labels, ReadingFlags, ShowSecrets
from kbackup._cli.output import print_outcome
from kbackup._cli.span_options import SpanFlags


def run(
    name: BackupName,
    /,
    *,
    span: SpanFlags = SpanFlags(),
    show_secrets: ShowSecrets = False,
    label: Labels = None,
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Show what changed in a continuous backup, when, and who changed it.

    Examples:
      kbackup log live --since 14:00 --manager cleanup-script
      kbackup log live --since 1h --audit-log audit.log
      kbackup log live --since 2h --until 90m -n shop -k deploy,cm
    """
    backup = flags.open(name, label)
    print_outcome(
        lambda: kbackup.log(
            backup,
            show_secrets=show_secrets,
            progress=flags.progress,
            **span.arguments(),
            **filters.arguments(),
        ),
        flags,
    )
