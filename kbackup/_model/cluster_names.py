"""The name that a cluster has in a store, which outlasts a rebuild."""

import os

from kbackup._base.errors import UsageError

VARIABLE = "KBACKUP_CLUSTER_NAME"


def cluster_name_from(given: str | None) -> str:
    """Return the given name, or else the environment's. It is empty if there is none."""
    name = os.environ.get(VARIABLE, "") if given is None else given
    if len(name) > 253 or not name.isprintable() or name != name.strip():
        raise UsageError(
            f"{name!r} cannot name a cluster. Use up to 253 printable characters, with no space "
            "at either end."
        )
    return name
