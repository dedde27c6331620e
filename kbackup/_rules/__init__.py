"""Running rules over one manifest, for restore, diff and export. It knows no cluster and no store.

Rules run in three stages: select, rewrite and clean. The user's transforms come before the last.
"""
