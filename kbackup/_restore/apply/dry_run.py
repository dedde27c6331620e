"""Asking the server what it would say to a plan, without changing anything."""

from kbackup._base.threads import run_each
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import CRD, NAMESPACE, Key
from kbackup._model.progress import Meter
from kbackup._model.results import Action, Problem, identify
from kbackup._restore.apply.runner import hiding_secrets, with_bodies
from kbackup._restore.apply.step import Executor, Standing
from kbackup._restore.plan.planner import Blueprint
from kbackup._restore.types import Step
from kbackup._rules.context import Verdict


def rehearse(blueprint: Blueprint, meter: Meter) -> tuple[list[Action], list[Problem]]:
    """The actions as they would turn out, and the objects about which that cannot be said."""
    executor, arrangement = Executor(blueprint, dry_run=True), blueprint.arrangement
    outcomes: dict[Key, Action] = {}
    unchecked: dict[Key, str] = {}

    def still_to_come(keys: tuple[Key, ...]) -> list[Key]:
        found = filter(None, map(arrangement.by_key.get, keys))
        return [step.key for step in found if step.action == "create" and not step.resumes]

    def ask(item: tuple[Step, bytes]) -> None:
        step, body = item
        standing = Standing(step.action, step.reason)
        try:
            executor.execute(step, body, standing)
        except Verdict as verdict:
            standing.action, standing.reason = verdict.action, verdict.reason
        except ApiError as refusal:
            awaited = [key for key in still_to_come(step.needs) if key.name in refusal.message]
            if awaited := awaited or (
                [] if refusal.is_permanent else executor.missing_owners(step)
            ):
                unchecked[step.key] = f"{awaited[0]} does not exist yet"
            else:
                standing.action, standing.reason = "fail", str(refusal)
        texts = [
            hiding_secrets(t, step, body, blueprint) for t in (standing.reason, *standing.warnings)
        ]
        update = {
            "action": standing.action,
            "reason": texts[0],
            "warnings": (*step.warnings, *texts[1:]),
        }
        outcomes[step.key] = step.as_action(**update)
        meter.advance()

    steps = [step for wave in arrangement.waves for step in wave]
    for step in steps:
        for key in still_to_come(step.requires):
            if key.qualified_kind in (NAMESPACE, CRD) or step.unserved:
                unchecked[step.key] = f"{key} does not exist yet"
    askable = [step for step in steps if step.key not in unchecked]
    meter.total = len(askable)
    run_each(ask, with_bodies(blueprint, askable), blueprint.client.concurrency)
    actions = [
        (step.writes and outcomes.get(step.key)) or step.as_action() for step in arrangement.steps
    ]
    return actions, [Problem(**identify(key), reason=reason) for key, reason in unchecked.items()]
