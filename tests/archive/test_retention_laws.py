"""What prune may never do, on random stores that several schedules of two clusters share."""

import itertools
import random
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

import kbackup
from kbackup._base.times import now
from kbackup.stores import MemoryStore
from tests.support import make
from tests.support.offline import GAP, redate, written

pytestmark = pytest.mark.extended

RULES = ("keep_last", "keep_hourly", "keep_daily", "keep_weekly", "keep_monthly")


@dataclass
class Made:
    name: str
    schedule: int
    series: str
    created: datetime
    size: int
    fault: str

    @property
    def is_sound(self):
        return self.fault in ("", "partial")


@pytest.fixture(scope="module")
def schedules(source, target):
    """Each with its arguments, and a real backup that shows its cluster and series."""
    found = []
    for kube, kinds, labels in [
        (source, "cm", {}),
        (target, "cm", {}),
        (source, "sa", {}),
        (source, "cm", {"team": "b"}),
    ]:
        arguments = {"cluster": kube.cluster, "namespaces": "default", "kinds": kinds}
        arguments["labels"] = {"schedule": "hourly", **labels}
        found.append((arguments, kbackup.backup(MemoryStore(), **arguments)))
    return found


def fill(store, schedules, rng):
    made, compared = [], rng.random() < 0.7
    for hours in sorted(rng.sample(range(1, rng.choice([40, 2000])), 20), reverse=True):
        schedule = rng.randrange(len(schedules))
        sample, created = schedules[schedule][1], now() - timedelta(hours=hours)
        fault = rng.choice(["", "", "", "partial", "partial", "flipped", "missing", "misdated"])
        one = Made(f"b{hours}", schedule, sample.series, created, rng.choice([1, 8, 8, 8]), fault)
        written(
            store,
            one.name,
            *(make.config_map(f"c{n}", meta={"namespace": "a"}) for n in range(one.size)),
            gaps=(GAP,) if fault == "partial" else (),
            compared=compared and rng.random() < 0.9,
            created=created,
            expires=rng.choice([None, None, created]),
            **{name: getattr(sample, name) for name in ("source", "series", "labels")},
        )
        (chunk,) = [each.key for each in store.list(f"data/{one.name}/") if "/000001" in each.key]
        data = store.open(chunk).read()
        if fault in ("flipped", "missing"):
            store.delete(chunk)
        if fault == "flipped":
            store.put(chunk, data[:-1] + bytes([data[-1] ^ 1]))
        if fault == "misdated":
            redate(store, one.name, now() + timedelta(days=365))
        made.append(one)
    return made


def must_stay(made):
    """Of each series: the newest sound, the newest complete, and each that a loss followed."""
    for series in {each.series for each in made}:
        members = [each for each in made if each.series == series]
        yield from [each for each in members if each.is_sound][-1:]
        yield from [each for each in members if not each.fault][-1:]
        for before, after in itertools.pairwise(members):
            is_recent = now() - after.created < timedelta(days=29)
            if before.is_sound and after.is_sound and is_recent and before.size > after.size:
                yield before


@pytest.mark.parametrize("seed", range(40))
def test_sound_backups_survive_and_schedules_keep_to_their_own(schedules, seed):
    rng, store = random.Random(seed), MemoryStore()
    made = fill(store, schedules, rng)
    left = {each.name for each in made}
    for schedule in [*rng.choices(range(len(schedules)), k=5), None]:
        policy = {rule: rng.randint(1, 2) for rule in rng.sample(RULES, rng.randint(0, 2))}
        policy |= rng.choice([{}, {}, {"keep_within": "3h"}])
        if schedule is None:
            kbackup.prune(store, keep_last=1)
        else:
            kbackup.prune(store, own_series=True, **schedules[schedule][0], **policy)
        before, left = left, {each.name for each in kbackup.backups(store)}
        deleted = [each for each in made if each.name in before - left]
        assert schedule is None or {each.schedule for each in deleted} <= {schedule}
        assert {each.name for each in must_stay(made)} <= left
    assert len(left) < len(made), "it does prune"
