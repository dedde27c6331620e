"""The adapter that gs:// and az:// share, on obstore's S3 client. See also `make test-azure`."""

import pytest

import kbackup
from kbackup.testing import StoreConformance
from kbackup_plugins.cloud_stores import ObjectStore


class TestAdapterOnMinio(StoreConformance):
    @pytest.fixture
    def store(self, minio):
        return ObjectStore(
            "s3://test", "S3Store", minio.new_bucket(), "a/", {"endpoint": minio.endpoint}
        )


@pytest.mark.parametrize(
    ("url", "message"), [("az://c?acount=x", "Did you mean 'account'"), ("gs://", "no bucket")]
)
def test_bad_urls(url, message):
    with pytest.raises(kbackup.UsageError, match=message):
        kbackup.backups(url)
