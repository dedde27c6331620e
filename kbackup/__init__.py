"""Back up Kubernetes objects through the API, and restore them so that they work.

    backup = kbackup.backup("s3://acme/prod", namespaces=["shop"])
    kbackup.restore(backup)

Names are imported on first use, so that `import kbackup` and `--help` stay quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kbackup._version import __version__ as __version__

_HOMES = {
    "_api.backup": ("backup",),
    "_api.open": ("Backups", "backups", "delete", "open"),
    "_api.diff": ("Diff", "diff"),
    "_api.copy": ("copy",),
    "_api.drill": ("Drill", "drill"),
    "_api.export": ("Export", "export"),
    "_api.history": ("History", "history"),
    "_api.import_": ("import_backup",),
    "_api.keygen": ("keygen",),
    "_api.prune": ("Pruning", "prune"),
    "_api.restore": ("Plan", "Report", "plan", "restore"),
    "_api.stored_backup": ("Backup",),
    "_api.schedule": ("schedule",),
    "_api.verify": ("Verification", "verify"),
    "_api.watch": ("Watch", "watch"),
    "_cluster.cluster": ("Cluster",),
    "_base.errors": (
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
    "_model.progress": ("Progress",),
    "_model.filters": ("Filters",),
    "_model.results": ("Action", "Change", "FieldChange", "Gap", "Problem", "Source", "Version"),
    "stores": ("Store",),
}

if TYPE_CHECKING:
    from kbackup._api.backup import backup as backup
    from kbackup._api.copy import copy as copy
    from kbackup._api.diff import Diff as Diff
    from kbackup._api.diff import diff as diff
    from kbackup._api.drill import Drill as Drill
    from kbackup._api.drill import drill as drill
    from kbackup._api.export import Export as Export
    from kbackup._api.export import export as export
    from kbackup._api.history import History as History
    from kbackup._api.history import history as history
    from kbackup._api.import_ import import_backup as import_backup
    from kbackup._api.keygen import keygen as keygen
    from kbackup._api.open import Backups as Backups
    from kbackup._api.open import backups as backups
    from kbackup._api.open import delete as delete
    from kbackup._api.open import open as open
    from kbackup._api.prune import Pruning as Pruning
    from kbackup._api.prune import prune as prune
    from kbackup._api.restore import Plan as Plan
    from kbackup._api.restore import Report as Report
    from kbackup._api.restore import plan as plan
    from kbackup._api.restore import restore as restore
    from kbackup._api.schedule import schedule as schedule
    from kbackup._api.stored_backup import Backup as Backup
    from kbackup._api.verify import Verification as Verification
    from kbackup._api.verify import verify as verify
    from kbackup._api.watch import Watch as Watch
    from kbackup._api.watch import watch as watch
    from kbackup._base.errors import ClusterError as ClusterError
    from kbackup._base.errors import DamagedError as DamagedError
    from kbackup._base.errors import EncryptionError as EncryptionError
    from kbackup._base.errors import Error as Error
    from kbackup._base.errors import ExistsError as ExistsError
    from kbackup._base.errors import Interrupted as Interrupted
    from kbackup._base.errors import NotFoundError as NotFoundError
    from kbackup._base.errors import PartialError as PartialError
    from kbackup._base.errors import StoreError as StoreError
    from kbackup._base.errors import UsageError as UsageError
    from kbackup._cluster.cluster import Cluster as Cluster
    from kbackup._model.filters import Filters as Filters
    from kbackup._model.progress import Progress as Progress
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
