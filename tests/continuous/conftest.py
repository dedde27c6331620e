import contextlib

import pytest

import kbackup


@pytest.fixture
def watch(source, store, ns):
    with contextlib.ExitStack() as running:

        def start(where=store, **arguments):
            defaults = {"cluster": source.cluster, "namespaces": ns, "max_delay": "0.4s"}
            return running.enter_context(kbackup.watch(where, "live", **defaults | arguments))

        yield start
