"""Planning a restore, which writes nothing, and applying the plan."""
