from kbackup._cli.options import At, BackupName, Labels, ReadingFlags
from kbackup._cli.output import print_data, print_result


def run(
    name: BackupName,
    /,
    *,
    at: At = None,
    label: Labels = None,
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Describe a backup: its source, its gaps, its drills, and counts by namespace and kind.

    Examples:
      kbackup show latest
      kbackup show nightly -o json
    """
    backup = flags.open(name, label, at)
    if flags.output == "table":
        print_result(backup, flags)
        return
    counts = [
        {"namespace": namespace or None, "group": group, "kind": kind, "objects": count}
        for (namespace, group, kind), count in (backup.counts() or {}).items()
    ]
    counts.sort(key=lambda row: (row["namespace"] or "", row["kind"], row["group"]))
    drills = [each.model_dump(mode="json") for each in backup.drills()]
    print_data(backup.model_dump(mode="json") | {"counts": counts, "drills": drills}, flags.output)
