"""A real PostgreSQL, with the annotations that the docs give."""

import re
import secrets
import time
from pathlib import Path

import pytest
import yaml

import kbackup
from kbackup._base.threads import in_background
from kbackup._cluster.cluster import client_of
from kbackup._cluster.pod_streams import StreamError, feed, output_of
from kbackup._drill.live import watching
from kbackup._kube.identity import Key
from tests.node.postgres import Postgres
from tests.support import make
from tests.support.kube import eventually, tool

_PAGE = (Path(__file__).parents[2] / "docs/backup/databases.md").read_text()
ANNOTATIONS = yaml.safe_load(re.search(r"```yaml\n(.*?)```", _PAGE, re.DOTALL)[1])["metadata"]

# Each order and its payment are one transaction, so a consistent dump has as many of both.
SETUP = """
create table orders (id serial primary key, note text);
create table payments (id int references orders);
insert into orders (note) select md5(n::text) from generate_series(1, 2000) n;
insert into payments select id from orders;
"""
ORDER = "with o as (insert into orders values (default) returning id) insert into payments table o;"
COUNTS = "select (select count(*) from orders), (select count(*) from payments)"


def leftovers(kube):
    claims = (each["spec"].get("claimRef", {}) for each in kube.list("PersistentVolume"))
    names = [*kube.names("Namespace"), *(claim.get("namespace", "") for claim in claims)]
    return [name for name in names if name.startswith("kbackup-drill")]


def test_postgres_comes_back_and_a_live_drill_proves_it(node, store, keys, monkeypatch):
    monkeypatch.setattr(watching, "STEADY_SECONDS", 1)
    kube, ns = node.kube, node.kube.new_namespace(f"t{secrets.token_hex(4)}")
    db = Postgres(node, ANNOTATIONS["annotations"], POSTGRES_USER="app", POSTGRES_DB="shop")
    db.start(ns)
    db.sql(ns, SETUP)
    writing = f"while :; do echo '{ORDER}'; sleep 0.2; done | psql -q -U app shop"
    node.exec(ns, db.pod, "sh", "-c", f"({writing}) >/dev/null 2>&1 &")
    before = eventually(lambda: (n := int(db.sql(ns, COUNTS).split("|")[0])) > 2000 and n)

    kbackup.backup(
        store, "db", cluster=kube.cluster, namespaces=ns, dumps=True, writer_key=keys.prod
    )

    after = int(db.sql(ns, COUNTS).split("|")[0])
    kube.run("kubectl", "delete", "-n", ns, "--wait=false", f"ns/{ns}", "sts/db", f"pvc/{db.claim}")
    eventually(lambda: not kube.get("Namespace", None, ns), 120)
    backup = kbackup.open(store, "db", identity=keys.identity)

    assert kbackup.restore(backup, cluster=kube.cluster).complete

    counts = db.sql(ns, COUNTS)
    orders, payments = map(int, counts.split("|"))
    assert before <= orders == payments < after

    query = f"{tool('kubectl')} exec db-0 -- psql -At -U app shop -c '{COUNTS}'"
    check = ["sh", "-c", f'test "$({query})" = "{counts}"']
    live = {"live": True, "cluster": kube.cluster, "mover_image": node.image, "check": check}
    with node.enforcing_policies():
        retained = {node.storage_class: node.retaining_class}
        drill = kbackup.drill(backup, **live, storage_class_map=retained)
    assert {"1 dump", "the check"} <= set(drill.exercised)
    assert not leftovers(kube)
    assert kbackup.status(store, max_drill_age="1h", identity=keys.identity).ok

    (part,) = Path(store).glob("data/db/*/dumps/*")
    part.write_bytes(part.read_bytes()[::-1])
    (failure,) = kbackup.drill(backup, **live, allow_network=True, allow_partial=True).failures
    assert "does not match its checksum" in failure.reason
    assert not leftovers(kube)
    assert db.sql(ns, COUNTS) == counts


def test_a_live_drill_refuses_a_cluster_that_ignores_its_policy(node, store):
    ns = node.kube.new_namespace(f"t{secrets.token_hex(4)}")
    node.kube.create(ns, make.secret("db"))
    backup = kbackup.backup(store, cluster=node.kube.cluster, namespaces=ns)

    with pytest.raises(kbackup.UsageError, match="confines has reached another namespace"):
        kbackup.drill(backup, live=True, cluster=node.kube.cluster, mover_image=node.image)

    assert not leftovers(node.kube)


@pytest.mark.slow
def test_streams_are_whole_or_known_not_to_be(node):
    ns, size = node.kube.new_namespace(f"t{secrets.token_hex(4)}"), 12_000_000
    node.kube.create(ns, make.pod("tools", image=node.image))
    container = node.running(ns, "tools")["spec"]["containers"][0]["name"]
    where = client_of(node.kube.cluster).transport, Key.of("Pod", "tools", ns), container
    data = secrets.token_bytes(size)
    load = ["sh", "-c", "cat >/tmp/new && mv /tmp/new /tmp/rows"]

    def cut():
        yield data[: size // 2]
        raise kbackup.DamagedError("the rest is missing")

    def runs(name):
        return name in node.exec(ns, "tools", "ps", "-o", "args")

    with pytest.raises(kbackup.DamagedError):
        feed(*where, load, size, cut())
    eventually(lambda: not runs("/tmp/new"))
    assert node.exec(ns, "tools", "ls", "/tmp").split() == ["new"]
    with pytest.raises(StreamError, match="status 3"):
        feed(*where, ["sh", "-c", "exit 3"], size, [data])
    stale = in_background(lambda: feed(*where, ["sh", "-c", "cat; sleep 888"], 1, [b"x"]))
    eventually(lambda: runs("sleep 888"))
    feed(*where, load, size, [data])
    with pytest.raises(StreamError, match="status 137"):
        stale()

    read = bytearray()
    with output_of(*where, ["cat", "/tmp/rows"], 60) as pieces:
        for piece in pieces:
            read += piece
            time.sleep(len(piece) / 600_000)  # A reader this slow loses the end of a plain exec.
    assert read == data
    with output_of(*where, ["sh", "-c", "cat /tmp/rows; sleep 777"], 60) as pieces:
        next(pieces)
    eventually(lambda: not runs("sleep 777"))
