"""Back up Kubernetes objects through the API, and restore them so that they work.

    backup = kbackup.backup("s3://acme/prod", namespaces=["shop"])
    kbackup.restore(backup)

Names are imported on first use, so that `import kbackup` and `--help` stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kbackup._version import __version__ as __version__

_HOMES = {
    "_api.backing_up": ("backup",),
    "_api.browsing": ("Backups", "backups", "delete", "open"),
    "_api.comparing": ("Diff", "diff"),
    "_api.copying": ("copy",),
    "_api.drilling": ("Drill", "drill"),
    "_api.exporting": ("Export", "export"),
    "_api.history": ("History", "history"),
    "_api.importing": ("import_backup",),
    "_api.keys": ("keygen",),
    "_api.pruning": ("Pruning", "prune"),
    "_api.restoring": ("Plan", "Report", "plan", "restore"),
    "_api.saved": ("Backup",),
    "_api.scheduling": ("schedule",),
    "_api.verifying": ("Verification", "verify"),
    "_api.watching": ("Watch", "watch"),
    "_cluster.cluster": ("Cluster",),
    "_model.errors": (
        "ClusterError",
        "DamagedError",
        "EncryptionError",
        "Error",
        "ExistsError",
        "Interrupted",
        "NotFoundError",
        "PartialError",
        "StoreError",
        "UsageError",
    ),
    "_model.events": ("Progress",),
    "_model.filters": ("Filters",),
    "_model.results": ("Action", "Change", "FieldChange", "Gap", "Problem", "Source", "Version"),
    "stores": ("Store",),
}

if TYPE_CHECKING:
    from kbackup._api.backing_up import backup as backup
    from kbackup._api.browsing import Backups as Backups
    from kbackup._api.browsing import backups as backups
    from kbackup._api.browsing import delete as delete
    from kbackup._api.browsing import open as open
    from kbackup._api.comparing import Diff as Diff
    from kbackup._api.comparing import diff as diff
    from kbackup._api.copying import copy as copy
    from kbackup._api.drilling import Drill as Drill
    from kbackup._api.drilling import drill as drill
    from kbackup._api.exporting import Export as Export
    from kbackup._api.exporting import export as export
    from kbackup._api.history import History as History
    from kbackup._api.history import history as history
    from kbackup._api.importing import import_backup as import_backup
    from kbackup._api.keys import keygen as keygen
    from kbackup._api.pruning import Pruning as Pruning
    from kbackup._api.pruning import prune as prune
    from kbackup._api.restoring import Plan as Plan
    from kbackup._api.restoring import Report as Report
    from kbackup._api.restoring import plan as plan
    from kbackup._api.restoring import restore as restore
    from kbackup._api.saved import Backup as Backup
    from kbackup._api.scheduling import schedule as schedule
    from kbackup._api.verifying import Verification as Verification
    from kbackup._api.verifying import verify as verify
    from kbackup._api.watching import Watch as Watch
    from kbackup._api.watching import watch as watch
    from kbackup._cluster.cluster import Cluster as Cluster
    from kbackup._model.errors import ClusterError as ClusterError
    from kbackup._model.errors import DamagedError as DamagedError
    from kbackup._model.errors import EncryptionError as EncryptionError
    from kbackup._model.errors import Error as Error
    from kbackup._model.errors import ExistsError as ExistsError
    from kbackup._model.errors import Interrupted as Interrupted
    from kbackup._model.errors import NotFoundError as NotFoundError
    from kbackup._model.errors import PartialError as PartialError
    from kbackup._model.errors import StoreError as StoreError
    from kbackup._model.errors import UsageError as UsageError
    from kbackup._model.events import Progress as Progress
    from kbackup._model.filters import Filters as Filters
    from kbackup._model.results import Action as Action
    from kbackup._model.results import Change as Change
    from kbackup._model.results import FieldChange as FieldChange
    from kbackup._model.results import Gap as Gap
    from kbackup._model.results import Problem as Problem
    from kbackup._model.results import Source as Source
    from kbackup._model.results import Version as Version
    from kbackup.stores import Store as Store
else:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"kbackup.{home}"), name)
        raise AttributeError(f"module 'kbackup' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
