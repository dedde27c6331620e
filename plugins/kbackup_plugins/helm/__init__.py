"""Helm: a copy must not reach back to the original, and Helm must agree with the cluster."""

# Rules run in this order. Each takes a record as the ones before it have left it.
# isort: off
from kbackup_plugins.helm._versions import convert_release_record, ignore_conversion
from kbackup_plugins.helm._copies import map_owning_release, move_release_record
from kbackup_plugins.helm._history import continue_history

__all__ = [
    "continue_history",
    "convert_release_record",
    "ignore_conversion",
    "map_owning_release",
    "move_release_record",
]
