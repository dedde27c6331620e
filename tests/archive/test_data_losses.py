"""The guard against backups that have lost a claim's data, on records alone."""

import json
import secrets
from datetime import timedelta

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._archive.encryption import Recipients
from kbackup._archive.records import Details, VolumeData
from kbackup._archive.series import Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._backups.shrinkage.series import compare_with_predecessors, stored_predecessors
from kbackup._backups.shrinkage.thresholds import has_lost_data
from kbackup._base.times import now
from kbackup._kube.manifests import index_items
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.filters import Filters
from kbackup._model.volumes import SavedVolume
from kbackup.stores import open_store
from tests.support import make

MB = 1_000_000


class Series:
    """Writes backups whose claims in `shop` have given sizes. None is a claim that is not saved."""

    def __init__(self, store, encrypted):
        self.store, self.encrypted, self.method = store, encrypted, "files"
        self.identity = f"{store}.key"
        self.key = kbackup.keygen(self.identity)

    def add(self, name, days_ago=0, is_old_release=False, **sizes):
        store, catalog = open_store(self.store), builtin_catalog()
        recipients = Recipients.make([self.key] if self.encrypted else [], None, False)
        lineage = Lineage(kbackup.Source(id="x", name="prod"), "s")
        volumes = tuple(self._volume(c, size) for c, size in sizes.items() if size is not None)
        places = tuple(map(VolumeData.of, volumes))
        with BackupWriter(store, name, recipients) as writer:
            writer.started = now() - timedelta(days=days_ago)
            for kind, manifests in self._manifests(sizes).items():
                bodies = [json.dumps(each).encode() for each in manifests]
                writer.contents.add_all(index_items(catalog.by_kind("", kind), bodies))
            contents = writer.contents.finish(Details(volumes=volumes or None), catalog, True)
            for each in places:
                if each.repository:
                    store.put(each.key, b"")
            if is_old_release:
                contents, losses = contents.model_copy(update={"volume_sizes": None}), ()
            else:
                before = stored_predecessors(store, lineage)
                losses = compare_with_predecessors(writer, contents, lambda: before, places)
            writer.commit(contents, **lineage._asdict(), losses=losses, volumes=places)
        return " ".join(writer.warnings)

    def _manifests(self, claims):
        in_shop = {"namespace": "shop"}
        return {
            "ConfigMap": [make.config_map(f"c{n}", meta=in_shop) for n in range(20)],
            "PersistentVolumeClaim": [
                make.claim(name) | {"metadata": {"name": name, "uid": f"uid-{name}"} | in_shop}
                for name in claims
            ],
        }

    def _volume(self, claim, size):
        return SavedVolume(
            namespace="shop",
            claim=claim,
            method=self.method,
            size=size,
            bytes_added=0,
            repository=secrets.token_hex(16) if self.method == "files" else None,
            snapshot=secrets.token_hex(32),
        )

    def kept(self):
        items = kbackup.prune(self.store, keep_last=1, dry_run=True).items
        return {each.name for each in items if each.action == "keep" and each.created}

    def is_shrunk(self):
        (row,) = kbackup.status(self.store).items
        return row.shrunk

    def refusal(self, *filters, **options):
        latest = kbackup.open(self.store, identity=self.identity)
        try:
            opened_of(latest).refuse_if_doubtful(*filters, **options)
        except kbackup.UsageError as error:
            return str(error)
        return ""


@pytest.fixture(params=[False, True], ids=["plain", "encrypted"])
def series(request, store, monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")
    # tests/volumes has real repositories.
    monkeypatch.setattr(StoredVolumes, "why_unreliable", lambda *_: "")
    monkeypatch.setattr(StoredVolumes, "check_reach", lambda *_: None)
    return Series(store, request.param)


@pytest.mark.parametrize(
    ("before", "after", "is_loss"),
    [
        (3 * MB, 0, True),
        (3 * MB, MB, True),
        (3 * MB, 2 * MB, False),
        (900_000, 8_000, True),
        (900_000, 300_000, False),
        (20_000, 100, False),
        (300, 0, True),
        (0, 0, False),
    ],
)
def test_what_counts_as_a_loss(before, after, is_loss):
    assert has_lost_data(before, after) == is_loss


@pytest.mark.parametrize("left", [{"db": 0}, {"db": None}, {}], ids=["empty", "unsaved", "gone"])
def test_a_small_claim_is_lost_beside_a_large_one(series, left):
    series.add("good", 40, db=3 * MB, media=900 * MB)
    assert "of the data that 'good' has: 3.0 MB down to" in series.add(
        "bad", 1, media=900 * MB, **left
    )
    assert series.add("next", media=900 * MB, **left) == ""
    assert series.kept() == {"good", "next"}
    assert series.is_shrunk()
    assert "in shop/db" in series.refusal()
    assert series.refusal(Filters(namespaces="shop"))
    assert not series.refusal(Filters(kinds="configmaps"))
    assert not series.refusal(volume_data=False)


def test_the_only_claim_is_no_longer_saved_and_then_is_back(series):
    series.add("good", 2, db=3 * MB)
    assert "3.0 MB down to nothing" in series.add("bad", 1, db=None)
    assert series.kept() == {"good", "bad"}
    assert series.refusal()
    assert series.add("back", db=3 * MB) == ""
    assert not (series.is_shrunk())
    assert not (series.refusal())


def test_the_earlier_backup_goes_after_30_days(series):
    series.add("good", 33, db=3 * MB)
    series.add("bad", 32, db=0)
    series.add("new", db=0)
    assert series.kept() == {"new"}
    assert not (series.is_shrunk())
    assert not (series.refusal())


@pytest.mark.extended
def test_each_claim_declines_slowly_from_its_own_peak(series):
    sizes = [(100, 10), (85, 20), (70, 16), (55, 12)]
    for at, (db, queue) in enumerate(sizes):
        assert series.add(f"b{at}", 9 - at, db=db * MB, queue=queue * MB, media=900 * MB) == ""
    assert series.kept() == {"b0", "b1", "b3"}
    warning = series.add("b4", 2, db=45 * MB, queue=9 * MB, media=900 * MB)
    assert "'b0' has: 100.0 MB down to 45.0 MB in shop/db" in warning
    assert "'b1' has: 20.0 MB down to 9.0 MB in shop/queue" in warning
    assert series.add("b5", db=44 * MB, queue=9 * MB, media=900 * MB) == ""
    assert series.is_shrunk()
    assert series.refusal()


def test_ordinary_changes_are_no_loss(series):
    for at, (db, logs) in enumerate([(100, 800_000), (95, 200_000), (93, 90_000)]):
        assert series.add(f"b{at}", 3 - at, db=db * MB, logs=logs, empty=0) == ""
    assert series.kept() == {"b2"}
    assert not (series.is_shrunk())
    assert not (series.refusal())


def test_a_predecessor_from_an_earlier_release(series):
    series.add("good", 40, is_old_release=True, db=3 * MB, media=900 * MB)
    warning = series.add("bad", db=0, media=900 * MB)
    assert ("could not be compared" if series.encrypted else "down to 0 B in shop/db") in warning
    assert series.kept() == {"good", "bad"}
    assert "in shop/db" in series.refusal()


def test_a_loss_between_two_backups_of_an_earlier_release(series):
    series.add("good", 2, is_old_release=True, db=3 * MB)
    series.add("bad", 1, is_old_release=True, db=0)
    assert series.kept() == {"good", "bad"}
    assert "in shop/db" in series.refusal()


def test_turning_encryption_on_or_off_is_no_loss_and_hides_none(series):
    series.add("first", 2, db=3 * MB, media=900 * MB)
    series.encrypted = not series.encrypted
    assert series.add("second", 1, db=0, media=900 * MB) == ""
    assert "first" in series.kept()
    assert "in shop/db" in series.refusal()


def test_a_snapshot_of_unknown_size_is_no_longer_taken(series):
    series.method = "snapshots"
    series.add("first", 2, db=0, media=0)
    assert series.add("good", 1, db=0, media=0) == ""
    assert "down to nothing" in series.add("bad", db=None, media=0)
    assert series.kept() == {"good", "bad"}


def test_an_encrypted_record_names_no_claim_and_confirms_no_guess(store, monkeypatch):
    series, marks = Series(store, encrypted=True), []
    for name, password, size in [("a", "one", 3 * MB), ("b", "one", 0), ("c", "two", 0)]:
        monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", password)
        series.add(name, payroll=size)
        text = open_store(store).open(f"commits/{name}.json").read(1 << 20).decode()
        assert "payroll" not in text
        assert "shop" not in text
        marks += json.loads(text)["record"]["contents"]["volume_sizes"]
    assert marks[0] == marks[1] != marks[2]
