"""What `latest`, `list`, `status`, `verify` and `prune` make of records that are not trusted."""

import os
import shutil
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

import kbackup
from kbackup._archive.commits import read_record
from kbackup._archive.envelope import Moved, seal_copy
from kbackup._archive.hints import write_hints
from kbackup._archive.keys.identities import IdentityFile
from kbackup._archive.layout import new_attempt
from kbackup._archive.overview import Overview
from kbackup._archive.owners import Retirement, put_retirement
from kbackup._archive.records import VolumeData
from kbackup._base.times import now
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import eventually
from tests.support.offline import imported, written
from tests.support.signing import forge, overwrite, read

SOURCE = kbackup.Source(id="0123456789ab", name="prod", server="https://127.0.0.1")
PROD = {"source": SOURCE, "cluster_name": "prod", "named_series": "n"}


@pytest.fixture
def signed(store, keys):
    def signed(name, key=keys.prod, **fields):
        written(store, name, **PROD | fields)
        forge(store, name, key)

    return signed


@pytest.fixture(params=["identity", "last_year", "trust", "prod"])
def given(request, keys):
    argument = {"last_year": "identity", "prod": "writer_key"}.get(request.param, request.param)
    return {argument: getattr(keys, request.param)}


def names(store):
    return {each.name for each in kbackup.backups(store)}


def test_planted_records_are_never_latest_ok_or_a_reason_to_prune(store, signed, keys, given):
    for name in ("first", "second"):
        signed(name)
    stranger = type(keys)(keys.identity.parent / "stranger")
    signed("unsigned", None)
    signed("other-key", stranger.prod)
    signed("by-dev", keys.dev)
    latest = kbackup.open(store, **given)
    assert (latest.name, latest.trusted) == ("second", True)
    assert "by-dev" in latest.warnings[0]
    assert kbackup.open(store, allow_unsigned=True, **given).name == "second"
    status = kbackup.status(store, **given)
    assert (status.ok, [each.backup for each in status.items]) == (False, ["second"])
    verified = kbackup.verify(store, allow_damaged=True, **given)
    assert {each.name for each in verified.items if each.ok} == {"first", "second"}
    with pytest.raises(kbackup.SignatureError, match="not signed"):
        kbackup.verify(store, "unsigned", **given)
    kbackup.prune(store, keep_last=2, **given)
    assert names(store) == {"first", "second", "unsigned", "other-key", "by-dev"}


def test_backups_from_before_signing_stay_and_raise_no_alarm(store, signed, keys, cli):
    signed("old", None)
    with pytest.raises(kbackup.SignatureError, match="allow_unsigned=True"):
        kbackup.open(store, identity=keys.identity)
    assert kbackup.open(store, identity=keys.identity, allow_unsigned=True).name == "old"
    assert kbackup.open(store, identity=keys.last_year).name == "old"
    assert not kbackup.status(store, identity=keys.identity).ok
    signed("new")
    assert kbackup.status(store, identity=keys.identity).ok
    assert list(kbackup.open(store, "old", identity=keys.identity).objects())
    old, new = sorted(cli("list", "--trust", keys.trust).out.splitlines()[1:], reverse=True)
    assert (old.split()[1], new.split()[1]) == ("untrusted", "complete")
    assert "prod, unchecked" in cli("show", "new").out
    kbackup.prune(store, keep_last=1, writer_key=keys.prod)
    assert names(store) == {"old", "new"}
    kbackup.prune(store, keep_last=1, writer_key=keys.prod, allow_unsigned=True)
    assert names(store) == {"new"}


def test_no_changed_byte_of_a_record_is_trusted(store, signed, keys):
    signed("one")
    data = read(store, "commits/one.json")
    for at in range(0, len(data), 7):
        overwrite(store, "commits/one.json", data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert not kbackup.backups(store, trust=keys.trust)[0].trusted, at


def test_a_record_is_bound_to_its_name(store, signed, keys, tmp_path):
    signed("one")
    shutil.copy(Path(store, "commits/one.json"), Path(store, "commits/two.json"))
    with pytest.raises(kbackup.DamagedError, match="is the record of 'one'"):
        kbackup.open(store, "two", trust=keys.trust)


def test_a_writer_key_cannot_join_another_clusters_series(store, signed, keys):
    signed("real")
    posing = SOURCE.model_copy(update={"id": "production-1"})
    signed("as-dev", keys.dev, cluster_name="dev")
    signed("by-id", keys.dev, cluster_name="dev", source=posing)
    assert kbackup.open(store, trust=keys.trust, cluster_name="prod").name == "real"
    with pytest.raises(kbackup.NotFoundError):
        kbackup.open(store, trust=keys.trust, cluster_name="production")
    kbackup.prune(store, keep_last=1, trust=keys.trust)
    assert "real" in names(store)


def test_a_retired_key_is_judged_by_the_stores_clock(store, signed, keys):
    signed("before")
    os.utime(Path(store, "commits/before.json"), (0, now().timestamp() - 7200))
    successor = keys.successor(retire_at="1h")
    signed("backdated", created=now() - timedelta(days=1))
    signed("after", successor)
    renewed = kbackup.trust_file(keys.identity)
    for given in ({"identity": keys.identity}, {"identity": keys.last_year, "trust": renewed}):
        found = {each.name: each.trusted for each in kbackup.backups(store, **given)}
        assert found == {"before": True, "backdated": False, "after": True}
    assert kbackup.open(store, "after", identity=keys.last_year).trusted
    only_new = renewed.splitlines(keepends=True)[-1]
    assert not kbackup.open(store, "before", identity=keys.last_year, trust=only_new).trusted


def test_planted_hints_hide_nothing(store, signed, given):
    for name in ("first", "second"):
        signed(name)
    briefs = Overview(open_store(store)).briefs()
    write_hints(open_store(store), [msgspec.structs.replace(briefs[0], safety=True)], [])
    assert kbackup.open(store).name == "first"
    assert kbackup.open(store, **given).name == "second"


def test_only_a_signed_retirement_joins_two_clusters(store, signed, keys):
    signed("old", source=SOURCE.model_copy(update={"id": "aaaaaaaa-0"}))
    signed("new")
    planted = Retirement(cluster_name="prod", id="aaaaaaaa-0", successor=SOURCE.id, until=now())
    put_retirement(open_store(store), planted, None)
    kbackup.prune(store, keep_last=1, writer_key=keys.prod)
    assert names(store) == {"old", "new"}
    with pytest.raises(kbackup.UsageError, match="must sign its record"):
        kbackup.prune(store, cluster_name="prod", retire="aaaaaaaa", trust=keys.trust)
    kbackup.prune(store, keep_last=1, writer_key=keys.prod, retire="aaaaaaaa")
    assert names(store) == {"new"}


def test_deleting_a_planted_backup_deletes_no_snapshot_that_it_names(store, signed, keys):
    signed("planted", None)
    contents = read_record(open_store(store), "planted").contents.model_copy(
        update={"details": None}
    )
    volumes = (VolumeData(method="snapshots", content="someones"),)
    forge(store, "planted", volumes=volumes, contents=contents)
    with pytest.raises(kbackup.PartialError, match="Look at someones yourself"):
        kbackup.delete(store, "planted", identity=keys.identity)
    assert not names(store)


def test_a_writer_key_lends_its_name_to_nothing_that_another_key_signed(store, signed, keys):
    signed("real", keys.identity, cluster_name=None, named_series=None)
    signed("joining", keys.dev, cluster_name="dev")
    signed("within", keys.dev, cluster_name="dev", named_series=None)
    assert "real" in {each.backup for each in kbackup.status(store, trust=keys.trust).items}
    assert kbackup.open(store, trust=keys.trust, cluster_name="prod").name == "real"
    for given in ({"trust": keys.trust}, {"writer_key": keys.dev}):
        kbackup.prune(store, keep_last=1, **given)
    assert "real" in names(store)


def test_a_key_that_checks_nothing_is_no_licence_to_prune(store, signed, tmp_path):
    signed("real")
    signed("planted", None)
    kbackup.keygen(tmp_path / "wrong")
    assert "cannot check real" not in str(kbackup.status(store).problems)
    with pytest.raises(kbackup.SignatureError, match="cannot check real"):
        kbackup.prune(store, keep_last=1, identity=tmp_path / "wrong")
    assert not kbackup.status(store, identity=tmp_path / "wrong").ok
    assert names(store) == {"real", "planted"}


def test_a_series_that_stopped_before_signing_is_still_missed(store, signed, keys):
    signed("dead", None, series="other", named_series="o", created=now() - timedelta(days=2))
    os.utime(Path(store, "commits/dead.json"), (0, now().timestamp() - 7200))
    signed("alive")
    assert kbackup.status(store, trust=keys.trust).ok
    assert "dead was begun" in kbackup.status(store, trust=keys.trust, max_age="1d").problems[0]
    assert kbackup.status(store, trust=keys.trust, max_age="1d", exclude="o").ok


def test_an_old_copy_of_the_identity_signs_where_it_would_refuse(store, signed, keys, monkeypatch):
    monkeypatch.setenv("KBACKUP_IDENTITY", str(keys.last_year))
    thing = make.config_map("c", meta={"namespace": "a"})
    assert imported(store, "before", thing).signed_by is None
    signed("real")
    assert imported(store, "after", thing).signed_by == "(identity)"


def test_a_copy_that_points_elsewhere_loses_no_files_to_prune(store, signed, keys, tmp_path):
    signed("real")
    other = tmp_path / "other"
    kbackup.copy(kbackup.open(store, "real"), other)
    signature = read_record(open_store(other), "real").signature
    overwrite(other, "commits/real.json", seal_copy(signature, Moved(new_attempt())))
    files = list(other.glob("data/*/*/*"))
    for each in files:
        os.utime(each, (0, 0))
    kbackup.prune(other, identity=keys.identity)
    assert [each.exists() for each in files] == [True] * 3


def test_storing_a_record_again_does_not_retire_it(minio, keys):
    bucket = minio.new_bucket(ObjectLockEnabledForBucket=True)
    store = minio.url(bucket)
    imported(store, "real", make.config_map("c", meta={"namespace": "a"}), writer_key=keys.prod)
    keys.successor()
    retired = IdentityFile.read(keys.identity).retired_at("prod", 0)
    eventually(lambda: now() > retired)
    data = read(store, "commits/real.json")
    minio.client.put_object(Bucket=bucket, Key="some/prefix/commits/real.json", Body=data)
    assert kbackup.open(store, identity=keys.identity).trusted
