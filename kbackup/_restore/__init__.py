"""Planning a restore, and applying the plan."""
