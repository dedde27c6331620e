"""Operators that are built on Kopf: their notes on an object are no edit."""

from kbackup.rules import Manifest, RestoreContext, drop, rule

_LAST_HANDLED = "kopf.zalando.org/last-handled-configuration"


@rule("*")
def ignore_last_handled(manifest: Manifest, restore: RestoreContext) -> None:
    """Leave Kopf's copy of an object out of comparisons.

    A new object gets the saved copy, without which its create handlers would run a second time.
    """
    if restore.comparing:
        drop(manifest, "metadata", "annotations", _LAST_HANDLED)
