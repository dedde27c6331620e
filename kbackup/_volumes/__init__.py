"""The data in volumes. kbackup carries none of it: restic in Pods and CSI drivers do.

saving   hooks around `files` or `snapshots`, for each claim of a backup
files    a restic repository for each namespace, through `movers`, which run `mover.sh`
local    restic on this machine, for delete, prune, verify and copy
"""
