"""What a plan must say about the backup that it was made from."""

from kbackup._api.stored_backup import Backup
from kbackup._archive.caveats import Caveats
from kbackup._archive.log.coverage import about_latest_state
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State
from kbackup._archive.objects import StoredObjects
from kbackup._backups.shrinkage.log import shrinking_warnings
from kbackup._base.times import timestamp
from kbackup._model.results import Source, is_same_cluster


def caveats_of(backup: Backup, objects: StoredObjects) -> Caveats:
    caveats = Caveats(warnings=backup._choice_warnings, logged=backup._choice_warnings)
    if not isinstance(objects, State):
        return caveats
    caveats += Caveats(objects.losses.gaps, tuple(objects.warnings))
    if objects.moment is not None:
        return caveats
    if backup._is_latest:
        caveats += Caveats(warnings=shrinking_warnings(objects.timeline))
    opened, present = objects.timeline.tail, Timeline(objects.reader)
    tail = present.tail
    last_changes = tail.number if tail.changes or tail.last_changes is None else tail.last_changes
    if max(last_changes, tail.base_number) > opened.number:
        warning = (
            f"This is the state at {timestamp(opened.end, precise=True)}, when the backup was "
            "opened. More has been recorded since."
        )
        caveats += Caveats(warnings=(warning,))
    return caveats + about_latest_state(present)


def about_other_cluster(backup: Backup, target: Source) -> tuple[str, ...]:
    """Say so if `latest` turned out to be a backup of another cluster than the one at hand."""
    source = backup.source
    if not (backup._is_latest and source.server) or is_same_cluster(source, target):
        return ()
    return (
        f"'latest' is {backup.name}, which was taken from {source.name} ({source.server}), and "
        f"not from this cluster, {target.name} ({target.server}).",
    )
