"""One object's versions across a store's backups."""

from collections.abc import Iterable, Mapping
from typing import Any

from kbackup._api.open import backups
from kbackup._api.open import open as open_backup
from kbackup._archive.encryption import Identity, Passphrase
from kbackup._base.arguments import checked
from kbackup._base.errors import UsageError
from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._compare.history import trace
from kbackup._display.diff_views import history_view
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._model.results import Gap, Version
from kbackup.stores import StoreLike


class History(Displayed, Frozen):
    """One object through time, oldest first."""

    subject: str
    items: tuple[Version, ...]
    gaps: tuple[Gap, ...] = ()
    """The stretches of continuous backups from which versions may be missing."""
    warnings: tuple[str, ...] = ()

    def _summary(self) -> str:
        return (
            f"{self.subject}: {counted(len(self.items), 'version')}, last {self.items[-1].change}"
        )

    def _view(self, limit: int | None) -> View:
        return history_view(self.subject, self.items, self.gaps, self.warnings, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, "time", "change", "manager", "backup", "cluster", "note")


@checked
def history(
    store: StoreLike | None,
    reference: str,
    namespace: str | None = None,
    *,
    backup: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_secrets: bool = False,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> History:
    """Follow an object, named like `deployment/web`, through every backup or only through one."""
    if not all(reference.partition("/")):
        raise UsageError(f"Expected KIND/NAME, such as deployment/web, not {reference!r}.")
    if backup:
        searched = [
            open_backup(store, backup, labels=labels, identity=identity, passphrase=passphrase)
        ]
    else:
        searched = backups(store, labels=labels, identity=identity, passphrase=passphrase)
    oldest_first = [(each, each._reader) for each in reversed(searched)]
    key, versions, caveats = trace(oldest_first, reference, namespace, show_secrets)
    return History(subject=str(key), items=versions, gaps=caveats.gaps, warnings=caveats.warnings)
