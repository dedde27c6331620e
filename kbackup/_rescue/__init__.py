"""Saving what the API server still has of its recent past.

moment    -> Moment     which revision; `search` and `clock` find it in `history`
read      -> Rescued    the objects at that revision, in memory
run_up    -> RunUp      adds what was deleted around it; `sweep` and `endings` find that
losses    -> Missing     what exists there and not now
keeping   -> Kept       stored as asked, or else in a folder on this machine
"""
