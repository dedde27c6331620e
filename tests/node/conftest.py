from urllib.parse import urlsplit

import pytest

from tests.node import cluster
from tests.node.application import movers_in
from tests.support.kube import eventually


def pytest_collection_modifyitems(items):
    """Building and booting the guest does not count against the first test's time."""
    for item in items:
        if "node" in item.fixturenames and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(900, func_only=True))


@pytest.fixture(scope="session")
def node(minio):
    port = urlsplit(minio.endpoint).port
    with cluster.running_node(port) as started, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")
        yield started
        # Kubernetes itself must clear away the movers of the runs that were killed.
        eventually(lambda: not movers_in(started.kube), 240)


@pytest.fixture(autouse=True)
def _reset_proxy(node):
    """One test's faults and requests do not reach the next."""
    yield
    node.s3_proxy.fault = lambda request: False
    node.s3_proxy.requests.clear()
