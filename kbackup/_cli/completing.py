"""Completing the names of backups in a shell."""

from typing import Any

# A shell waits for the answer, and a store may be out of reach.
_SECONDS = 3


def backup_names(context: Any) -> list[str]:
    """Return `latest` and the names in the store that the command line means."""
    return ["latest", *own_names(context)]


def own_names(context: Any) -> list[str]:
    from kbackup._archive import layout
    from kbackup._base.threads import finishes_within
    from kbackup.stores import open_store

    names: list[str] = []

    def read() -> None:
        keys = open_store(context["--store"].value).list(layout.COMMITS)
        names.extend(found[1] for each in keys if (found := layout.COMMIT_KEY.fullmatch(each.key)))

    finishes_within(read, _SECONDS)
    return sorted(names, reverse=True)
