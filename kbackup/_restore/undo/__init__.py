"""Taking a restore back.

records  -> RestoreRecords  which restores are meant: one, and those that it was the rerun of
touched  -> Touch           what they did to each object, and its version from before
planner  -> Planned         restores those versions, and deletes what was created
"""
