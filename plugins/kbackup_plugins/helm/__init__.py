"""Helm: a copy must not reach back to the original, and Helm must agree with the cluster."""

# Rules run in this order, and the history's rule takes records that are moved already.
from kbackup_plugins.helm._copies import map_owning_release, move_release_record
from kbackup_plugins.helm._history import continue_history

__all__ = ["continue_history", "map_owning_release", "move_release_record"]
