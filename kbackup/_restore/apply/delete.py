"""Carrying out one deletion."""

from functools import partial

from kbackup._base.retry import with_retries
from kbackup._cluster.errors import ApiError
from kbackup._kube.manifests import dig
from kbackup._restore.apply.owners import on_conflict
from kbackup._restore.apply.writer import Writer
from kbackup._restore.types import CHANGED_SINCE_PLAN, Delete, LiveObject, Outcome
from kbackup._rules.context import RejectedError


def delete(writer: Writer, decision: Delete, outcome: Outcome) -> None:
    """Delete the object that was planned, unless it was edited since, and wait until it is gone."""
    own = LiveObject(decision.type, decision.key, decision.live_uid or "")
    is_alone = bool(decision.alone)
    lingers = with_retries(
        partial(_delete, writer, own, decision.fingerprint, is_alone), on_conflict
    )
    outcome.written = True
    if lingers:
        writer.await_deletion(own.type, own.key)
    if is_alone:
        for each in decision.takes_along:
            with_retries(
                partial(_delete, writer, each, "", each.uid in decision.alone), on_conflict
            )
    outcome.state = "done"


def _delete(writer: Writer, planned: LiveObject, fingerprint: str, is_alone: bool) -> bool:
    """Delete one object, and return whether it is still there for now."""
    live = writer.read(planned.type, planned.key)
    if live is None:
        return False
    if live["metadata"].get("uid", "") != planned.uid:
        if fingerprint:
            raise RejectedError("fail", CHANGED_SINCE_PLAN)
        return False  # A controller has made another.
    if live["metadata"].get("deletionTimestamp"):
        return True
    if fingerprint and fingerprint != writer.fingerprint(planned.key, live):
        raise RejectedError("fail", CHANGED_SINCE_PLAN)
    try:
        answer = writer.delete(planned.type, live, "Orphan" if is_alone else "Background")
        return bool(dig(answer, "metadata", "deletionTimestamp"))
    except ApiError as error:
        if error.status != 404:
            raise
        return False
