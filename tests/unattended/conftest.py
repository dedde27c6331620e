import contextlib
from datetime import timedelta

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.offline import written
from tests.support.proxy import Proxy


@pytest.fixture
def put(store):
    """Stores a backup of a cluster, with no server. A rebuilt cluster has another `id`."""

    def put(name, cluster="prod", hours=0, id=None, objects=1, named=True, store=store, **record):
        id = id or f"{cluster}-0000-first"
        record |= {"source": kbackup.Source(id=id, name=cluster, server=f"https://{id}")}
        record |= {"series": f"of-{id}", "created": now() - timedelta(hours=hours)}
        if named:
            record |= {"cluster_name": cluster, "named_series": f"{cluster}-series"}
        maps = (make.config_map(f"c{n}", meta={"namespace": "shop"}) for n in range(objects))
        return written(store, name, *maps, compared=True, **record)

    return put


@pytest.fixture
def receiver():
    """An HTTP server on loopback that answers 200, and keeps the requests."""
    with contextlib.closing(Proxy("http://127.0.0.1:1")) as server:
        server.fault = lambda request: request.answer(200)
        yield server
