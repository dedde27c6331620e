from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import At, BackupName, FilterFlags, Labels, ReadingFlags
from kbackup._cli.output import print_list_object, print_view


def run(
    name: BackupName,
    objects: Annotated[str | None, Parameter(help="KIND or KIND/NAME, as for kubectl.")] = None,
    /,
    *,
    at: At = None,
    label: Labels = None,
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Print objects from a backup. JSON and YAML give them as stored, Secret values included.

    Examples:
      kbackup get latest -n shop
      kbackup get nightly deploy/web -n shop -o yaml
      kbackup get nightly -k cm,secret -l app=web -o json
    """
    from kbackup._display.object_view import objects_view

    arguments = filters.arguments()
    if objects:
        kind, _, object_name = objects.partition("/")
        if filters.kinds or (object_name and filters.names):
            raise kbackup.UsageError(f"Give either {objects} or --kind and --name, not both.")
        arguments["kinds"], arguments["names"] = kind, object_name or filters.names
    backup = flags.open(name, label, at)
    manifests = backup.objects(**arguments)
    if flags.output == "table":
        print_view(objects_view(manifests))
    else:
        print_list_object(manifests, flags.output)
    if not all(gap.accepted for gap in backup.gaps_in(**arguments)):
        raise kbackup.PartialError("The objects are partial, because the backup has a gap.", None)
