import pytest

from kbackup.stores import MemoryStore, open_store
from kbackup.testing import StoreConformance

pytestmark = pytest.mark.extended


class TestFile(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return open_store((tmp_path / "a folder").as_uri())


class TestMemory(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestMinio(StoreConformance):
    @pytest.fixture
    def store(self, minio):
        return open_store(minio.url())


class TestMoto(StoreConformance):
    @pytest.fixture
    def store(self, moto):
        return open_store(moto.url())

    # moto checks the condition and writes in two steps. MinIO has this test.
    test_one_of_many_writers_wins = None
