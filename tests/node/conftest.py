from urllib.parse import urlsplit

import pytest

from tests.node import cluster


def pytest_collection_modifyitems(items):
    """Building and booting the guest does not count against the first test's time."""
    for item in items:
        if "node" in item.fixturenames and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(900, func_only=True))


@pytest.fixture(scope="session")
def node(minio):
    with cluster.running_node(urlsplit(minio.endpoint).port) as started:
        yield started


@pytest.fixture(autouse=True)
def _reset_proxy(node):
    """One test's faults and requests do not reach the next."""
    yield
    node.s3_proxy.fault = lambda request: False
    node.s3_proxy.requests.clear()
