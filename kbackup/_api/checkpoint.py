"""Rolling a selection back when a block of code fails."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Unpack

from kbackup._api.backup import backup
from kbackup._api.plans import Report
from kbackup._api.restore import restore
from kbackup._api.stored_backup import Backup
from kbackup._base.errors import Error, UsageError
from kbackup._base.schema import validate_options
from kbackup._base.times import Duration
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, or_current
from kbackup._display.progress import ProgressOption
from kbackup._model.filters import FilterArguments, Filters
from kbackup.stores import MemoryStore

log = logging.getLogger("kbackup")


@dataclass
class Checkpoint:
    """What `checkpoint` has saved, and how it rolled back."""

    backup: Backup
    """The objects as they were before the block. It is kept in memory."""
    report: Report | None = None
    """The rollback's report, once there has been one."""


@public
@contextmanager
def checkpoint(
    *,
    cluster: Cluster | None = None,
    always: bool = False,
    delete_claims: bool = False,
    skip_forbidden: bool = False,
    timeout: Duration | None = None,
    progress: ProgressOption = False,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Iterator[Checkpoint]:
    """Save the selected objects in memory, and roll them back if the `with` block raises.

    The rollback changes back, re-creates and deletes, as `existing="replace", prune=True` does. It
    takes back what others changed in the selection meanwhile, too. Volumes' data is not saved.
    It needs `namespaces`, a `namespace_selector` or `kinds`. The block gets a `Checkpoint`.

    Example:
        with kbackup.checkpoint(cluster=cluster, namespaces="shop"):
            upgrade()

    Args:
        always: Roll back after any block, also one that raises nothing.
        delete_claims: Also delete the claims that the block created.
        cancel: An event that ends the saving, with CancelledError. A rollback is never cancelled.
    """
    chosen = validate_options(Filters, filters)
    if not (chosen.namespaces or chosen.namespace_selector or chosen.kinds):
        raise UsageError(
            "A checkpoint of a whole cluster would take back everyone's changes. "
            'Pass namespaces= or kinds=, or namespaces="*" if you mean that.'
        )
    target = or_current(cluster)  # The block may switch the current context.
    if chosen.selector or chosen.or_selectors or chosen.helm_releases or chosen.namespace_selector:
        # The block may label an older object. Only its age, in whole seconds, then saves it.
        time.sleep(1.01 - time.time() % 1)
    saved = Checkpoint(
        backup(
            MemoryStore(),
            "checkpoint",
            cluster=target,
            skip_forbidden=skip_forbidden,
            no_encryption=True,
            hooks=False,
            progress=progress,
            cancel=cancel,
            **filters,
        )
    )

    def roll_back() -> None:
        try:
            restore_saved()
        except KeyboardInterrupt:
            log.warning(
                "The rollback goes on, because the checkpoint is only in memory. "
                "Press Ctrl-C again to stop it, and to lose what is not yet back."
            )
            restore_saved()
            raise KeyboardInterrupt from None

    def restore_saved() -> None:
        try:
            saved.report = restore(
                saved.backup,
                cluster=target,
                existing="replace",
                prune=True,
                rebind_volumes=True,
                kinds=["*", "persistentvolumeclaims"] if delete_claims else None,
                timeout=timeout,
                no_encryption=True,
                progress=progress,
            )
        except Error as error:
            saved.report = error.result
            raise

    try:
        yield saved
    except GeneratorExit:  # The block was never left, and this is being collected.
        raise
    except BaseException as failure:
        try:
            roll_back()
        except Error as error:
            # A handler of the block's own exception would take the cluster for rolled back.
            raise error from failure
        raise
    if always:
        roll_back()
