"""Planning a restore, and applying the plan.

ObjectSet, Filters, RestoreOptions, target
  plan.select   -> Candidates              what was asked for; the index only
  plan.live     -> Candidate, live object  reads of the target
  plan.decide   -> Decision                frozen; runs the rules; pure
      What the decisions need goes back to select until nothing is new (plan.planner).
  plan.order    -> RestorePlan             frozen; waves; pure
  safety        -> a safety backup         of what the plan will change
  record        -> the restore's record    before the first write and after the last; for undo
  apply.runner  -> Outcomes, Mutations     every write goes through apply.writer

A plan keeps no bodies, so its memory follows the index. Applying reads them again and repeats the
rules, with the plan's own view of the target.
"""
