"""Warning of filters and options that do less, or more, than the user may expect."""

from itertools import chain

from kbackup._model.unmatched import unmatched_warnings
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._rules.builtin.paused import paused_warnings
from kbackup._rules.transforms.modifiers import Modifiers


def warn_of_options(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Warn of an empty selection, of what --paused cannot stop, and of unused options."""
    request = inputs.request
    if (
        inputs.selects_nothing
        and request.picked is None
        and (request.only is None or request.within is not None)
    ):
        return PlanChanges(warnings=[request.selections[-1].why_empty()])
    saved = (entry.key for entry in request.objects.all_entries())
    warnings = [
        f"--exclude-name {text} matches no object in the backup."
        for text in request.selections[-1].unused_exclusions(saved)
    ]
    if request.picked is None:
        # A name may also be that of an object which comes along, or which --prune deletes.
        along = (each.candidate.entry for each in chain(decisions.values(), inputs.added))
        warnings += unmatched_warnings(request.objects, request.selections[-1], along)
    if inputs.options.paused:
        warnings += paused_warnings([each.key for each in decisions.values() if each.writes])
    for transform in inputs.engine.transforms:
        if isinstance(transform, Modifiers):
            warnings += transform.warnings()
    return PlanChanges(warnings=warnings)
