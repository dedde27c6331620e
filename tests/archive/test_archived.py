"""Files that cannot be read just now. moto refuses to read GLACIER objects, as S3 does."""

import pytest

import kbackup
from tests.support.marks import slow
from tests.support.offline import written
from tests.support.stores import Spied

pytestmark = pytest.mark.extended


def archive(moto, bucket, part):
    """As a lifecycle rule would."""
    for each in moto.client.list_objects_v2(Bucket=bucket)["Contents"]:
        if part in each["Key"]:
            moto.client.copy_object(
                Bucket=bucket,
                Key=each["Key"],
                CopySource={"Bucket": bucket, "Key": each["Key"]},
                StorageClass="GLACIER",
            )


def test_an_archived_record_is_named_and_stops_nothing(moto, cli):
    bucket = moto.new_bucket()
    url = moto.url(bucket)
    for name in ("frozen", "older", "newer"):
        written(url, name)
    archive(moto, bucket, "frozen")
    listed = cli("list", "--store", url)
    assert (listed.status, "commits/frozen.json is archived" in listed.out) == (0, True)
    assert {each.name for each in kbackup.backups(url) if each.archived} == {"frozen"}
    assert kbackup.open(url, "latest").name == "newer"
    assert "is archived" in cli("show", "frozen", "--store", url).err
    verified = cli("verify", "--all", "--store", url, "-o", "json")
    assert (verified.status, [each["ok"] for each in verified.json["items"]]) == (
        3,
        [False, True, True],
    )
    with pytest.raises(kbackup.ExistsError):
        written(url, "frozen")
    actions = {each.name: each.action for each in kbackup.prune(url, keep_last=1).items}
    assert actions == {"newer": "keep", "older": "delete", "frozen": "keep"}
    kbackup.delete(url, "frozen")
    assert [each.name for each in kbackup.backups(url)] == ["newer"]


@pytest.mark.parametrize("storage_class", [slow("DEEP_ARCHIVE"), "GLACIER"])
def test_only_chunks_are_written_to_an_archive_class(moto, save, storage_class, caplog):
    bucket = moto.new_bucket()
    url = moto.url(bucket, f"&storage_class={storage_class}")
    written(moto.url(bucket), "readable", series=save("local").series)
    assert storage_class in save("cold", store=url).warnings[0]
    caplog.clear()
    kbackup.copy(save("warm"), url)
    assert storage_class in caplog.text
    stored = moto.client.list_objects_v2(Bucket=bucket)["Contents"]
    archived = [each["Key"] for each in stored if each["StorageClass"] == storage_class]
    assert [key.rpartition("/")[2] for key in archived] == ["000001.jsonl.zst"] * 2
    assert [each.complete for each in kbackup.backups(url)] == [True] * 3
    with pytest.raises(kbackup.StoreError, match="is archived"):
        list(kbackup.open(url, "cold").objects())
    items = kbackup.prune(url, keep_last=1).items
    assert ([each.action for each in items], "cannot be verified" in items[0].reason) == (
        ["keep"] * 3,
        True,
    )


def test_a_refused_record_stops_only_what_depends_on_it(store):
    def refusing(*names):
        def refuse(call, key):
            if key in [f"commits/{name}.json" for name in names]:
                raise kbackup.StoreError("Access denied.")

        return Spied(store, refuse)

    written(store, "older")
    written(store, "newer")
    assert [each.damage for each in kbackup.backups(refusing("older"))] == [None, "Access denied."]
    assert kbackup.open(refusing("older")).name == "newer"
    with pytest.raises(kbackup.StoreError, match="'newer' may be the latest"):
        kbackup.open(refusing("newer"))
    with pytest.raises(kbackup.StoreError, match="Access denied"):
        kbackup.backups(refusing("older", "newer"))
