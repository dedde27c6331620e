"""What a plan must say about the backup that it was made from."""

from kbackup._api.saved import Backup
from kbackup._archive.caveats import Caveats


def caveats_of(backup: Backup) -> Caveats:
    return Caveats(warnings=backup._latest_warnings)
