"""Taking some changes back, and keeping those that came later.

`spans` and `pairs` find the changes, `rebasing` works out each object without them, and `planning`
makes a restore of that.
"""
