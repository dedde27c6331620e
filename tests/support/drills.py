"""Drills that go through the engine and leave real records, with a trial that needs no sandbox."""

from datetime import timedelta
from unittest import mock

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._base.times import now
from kbackup._drill.run import run_drill
from kbackup._drill.trial import Trial, TrialFindings
from kbackup._model.restore_options import RestoreOptions


def reading(passes=True, live=False):
    """A trial that only reads each selected object."""

    def read(rehearsal):
        objects = rehearsal.objects
        read = list(objects.read(objects.select(objects.selection(rehearsal.filters))))
        lost = () if passes else (kbackup.Problem(**read[0][0].key._asdict(), reason="refused"),)
        return TrialFindings(
            sandbox_version="v1.34.3",
            restored=len(read),
            time_to_recover=4.5,
            exercised=(f"{len(read)} objects",),
            never_tried=("running Pods",),
            failures=lost,
            gaps=objects.gaps,
        )

    return Trial(read, live)


def drilled(backup, passes=True, live=False, days_ago=0, at=None, **filters):
    date = now() - timedelta(days_ago)
    with mock.patch("kbackup._drill.run.now", return_value=date):
        chosen = kbackup.Filters(**filters), RestoreOptions(), reading(passes, live)
        return run_drill(opened_of(backup), at, *chosen, allow_partial=True)
