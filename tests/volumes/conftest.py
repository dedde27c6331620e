import functools

import pytest

from tests.support.volumes import Folders


@pytest.fixture(autouse=True)
def _password(monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")


@pytest.fixture
def store(minio):
    return minio.url()


@pytest.fixture
def folders(source, tmp_path):
    (tmp_path / "volumes").mkdir()
    with Folders(source, tmp_path / "volumes").running() as running:
        yield running


@pytest.fixture
def save_files(save, folders):
    return functools.partial(save, volume_data="files")
