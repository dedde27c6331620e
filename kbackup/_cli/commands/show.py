from collections import Counter
from typing import Any

import kbackup
from kbackup._cli.options import At, BackupName, Labels, StoreFlags
from kbackup._cli.output import print_data, print_result


def run(
    name: BackupName, /, *, at: At = None, label: Labels = None, flags: StoreFlags = StoreFlags()
) -> None:
    """Describe a backup: its source, its gaps, and counts by namespace and kind.

    Examples:
      kbackup show latest
      kbackup show nightly -o json
    """
    backup = flags.open(name, label, at)
    if flags.output == "table":
        print_result(backup, flags)
        return
    print_data(backup.model_dump(mode="json") | {"counts": _counts(backup)}, flags.output)


def _counts(backup: "kbackup.Backup") -> list[dict[str, Any]]:
    if backup._reader is None or not backup._reader.is_readable:
        return []
    _, rows = backup._rows()
    found = Counter((namespace or "", kind, group) for group, kind, namespace, *_ in rows)
    return [
        {"namespace": namespace or None, "group": group, "kind": kind, "objects": count}
        for (namespace, kind, group), count in sorted(found.items())
    ]
