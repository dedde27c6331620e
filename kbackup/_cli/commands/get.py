from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import At, BackupName, FilterFlags, Labels, ReadingFlags
from kbackup._cli.output import object_name, print_list_object, print_names, print_view
from kbackup._cli.usage import hint_for_get
from kbackup._kube.manifests import key_of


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
        kind, _, named = objects.partition("/")
        if filters.kinds or (named and filters.names):
            raise kbackup.UsageError(f"Give either {objects} or --kind and --name, not both.")
        arguments["kinds"], arguments["names"] = kind, named or filters.names
    try:
        backup = flags.open(name, label, at)
    except kbackup.NotFoundError as error:
        raise kbackup.NotFoundError(f"{error}{hint_for_get(name)}") from None
    manifests = backup.objects(**arguments)
    if flags.output == "table":
        print_view(objects_view(manifests))
    elif flags.output == "name":
        keys = map(key_of, manifests)
        print_names(object_name(key.group, key.kind, key.name) for key in keys)
    else:
        print_list_object(manifests, flags.output)
    if not all(gap.accepted for gap in backup.gaps_in(**arguments)):
        raise kbackup.PartialError("The objects are partial, because the backup has a gap.", None)
