import functools

import pytest

from tests.dumps.databases import Databases
from tests.support.process_pods import ProcessPods
from tests.support.volumes import Folders


@pytest.fixture
def pods(source, proxy, ns, tmp_path):
    (root := tmp_path / "volumes").mkdir()
    with (
        Folders(source, root).running() as folders,
        ProcessPods(source, proxy(source), folders, root).running() as running,
    ):
        running.runs = lambda pod: pod["metadata"]["namespace"].startswith(ns)
        yield running


@pytest.fixture
def databases(pods, ns):
    return Databases(pods, ns)


@pytest.fixture
def dump(save, pods):
    return functools.partial(save, cluster=pods.cluster, dumps=True)
