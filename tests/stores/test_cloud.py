"""The adapter that gs:// and az:// share, on obstore's S3 client. See also `make test-azure`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kbackup
from kbackup.stores import KeyExistsError
from kbackup.testing import StoreConformance
from kbackup_plugins.cloud_stores import ObjectStore
from tests.support import make
from tests.support.offline import imported

pytestmark = pytest.mark.extended


class TestAdapterOnMinio(StoreConformance):
    @pytest.fixture
    def store(self, minio):
        return ObjectStore(
            "s3://test", "S3Store", minio.new_bucket(), "a/", {"endpoint": minio.endpoint}
        )


FAULTS = {
    "request lost": lambda request: request.reset(),
    "answer lost": lambda request: request.lose_answer(),
    "503": lambda request: request.answer(503),
    "503 after the work": lambda request: request.forward() and request.answer(503),
}
faults = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)


@pytest.fixture
def through(minio, proxy):
    return proxy(minio.endpoint)


@pytest.fixture
def adapter(minio, through):
    return ObjectStore("s3://test", "S3Store", minio.new_bucket(), "a/", {"endpoint": through.url})


def keys(store):
    return sorted(each.key for each in store.list(""))


@faults
def test_a_write_tells_its_own_earlier_try_from_another_with_equal_bytes(adapter, through, fault):
    hit = through.inject(lambda request: request.method == "PUT", fault)
    adapter.put("key", b"same")
    assert (len(hit), adapter.open("key").read(9)) == (1, b"same")
    hit = through.inject(lambda request: request.method == "PUT", fault)
    with pytest.raises(KeyExistsError):
        adapter.put("key", b"same")
    assert hit


@faults
def test_one_writer_wins_when_every_first_try_fails(adapter, through, fault):
    def wins(number):
        try:
            adapter.put("key", bytes([number]))
        except KeyExistsError:
            return False
        return True

    hit = through.inject(
        lambda r: r.method == "PUT" and r.body not in [h.body for h in hit], fault, 8
    )
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(wins, range(8)))
    assert (len(hit), outcomes.count(True)) == (8, 1)
    assert adapter.open("key").read(9) == bytes([outcomes.index(True)])


@faults
@pytest.mark.slow_after_first
def test_every_request_of_a_backups_life_may_fail_once(adapter, through, fault):
    failed = set()

    def every_other_time(request):
        identity = request.method, request.path, str(request.query), request.body
        failed.symmetric_difference_update([identity])
        return identity in failed and fault(request)

    through.fault = every_other_time
    backup = imported(adapter, "one", make.config_map("a", meta={"namespace": "a"}))
    assert (backup.warnings, kbackup.verify(adapter).ok) == ((), True)
    kbackup.delete(adapter, "one")
    assert keys(adapter) == []


def test_a_listing_that_is_cut_short_gives_each_key_once(adapter, through):
    names = [f"{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: adapter.put(name, b""), names))
    hit = through.inject(lambda r: "continuation-token" in r.query, lambda r: r.cut_short())
    assert (keys(adapter), len(hit)) == (names, 1)


def test_a_write_whose_outcome_cannot_be_learnt_is_not_blamed_on_another(adapter, through):
    through.fault = lambda request: request.lose_answer()
    with pytest.raises(kbackup.StoreError, match=r"Cannot (write|read) key") as caught:
        adapter.put("key", b"data")
    assert not isinstance(caught.value, KeyExistsError)


def test_a_refusal_is_not_tried_again(adapter, through):
    through.fault = lambda request: request.answer(403)
    with pytest.raises(kbackup.StoreError, match="403"):
        adapter.put("key", b"data")
    assert len(through.requests) == 1


@pytest.mark.parametrize(
    ("url", "message"), [("az://c?acount=x", "Did you mean 'account'"), ("gs://", "no bucket")]
)
def test_bad_urls(url, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.backups(url)
