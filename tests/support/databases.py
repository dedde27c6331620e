"""Databases as etcd and k3s write them, and reading them without an API server."""

import base64
import contextlib
import json
import shutil
import sqlite3
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from kbackup._importing.etcd.database.opening import open_database
from kbackup._model.progress import Meter
from kbackup.sandbox._binaries import ETCD, installed
from kbackup.sandbox._processes import Processes, free_ports
from tests.support.kube import eventually


class LoneEtcd:
    """A real etcd with no API server. It holds nothing secret, so it has no TLS."""

    def __init__(self, *flags):
        self._programs, self._processes = installed([ETCD]), Processes()
        self.url, peer = (f"http://127.0.0.1:{port}" for port in free_ports(2))
        self.data = self._processes.folder / "data"
        urls = [f"--{name}-client-urls={self.url}" for name in ("listen", "advertise")]
        urls += [f"--{name}-peer-urls={peer}" for name in ("listen", "initial-advertise")]
        command = [self._programs / "etcd", "--data-dir=data", f"--initial-cluster=default={peer}"]
        quick = ["--heartbeat-interval=20", "--election-timeout=100"]
        self._processes.start("etcd", [*command, *urls, *quick, *flags])
        eventually(self._is_up)

    def _is_up(self):
        with contextlib.suppress(OSError):
            return self.call("kv/range", key=b"/")

    def close(self):
        self._processes.close()

    def call(self, path, **request):
        body = json.dumps(request, default=lambda data: base64.b64encode(data).decode())
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/v3/{path}", body.encode(), timeout=60) as answer:
            return json.load(answer)

    def put(self, key, value, **options):
        return int(self.call("kv/put", key=key, value=value, **options)["header"]["revision"])

    def contents(self):
        """The revision, and each key's revision and value."""
        found, decode = self.call("kv/range", key=b"\0", range_end=b"\0"), base64.b64decode
        return int(found["header"]["revision"]), {
            decode(each["key"]): (int(each["mod_revision"]), decode(each.get("value", "")))
            for each in found["kvs"]
        }

    def save(self, path):
        command = [self._programs / "etcdctl", f"--endpoints={self.url}", "snapshot", "save", path]
        subprocess.run(command, env={}, check=True, capture_output=True)
        return path

    def copy_database(self, folder):
        self.save(self.data.parent / "flushed.db")  # A snapshot commits what is pending.
        shutil.copytree(self.data / "member/snap", folder / "member/snap")

    def copy_log(self, folder):
        """Without the zeros that etcd allocates ahead, which would only slow the tests."""
        (folder / "member/wal").mkdir()
        for log in (self.data / "member/wal").glob("*.wal"):
            with log.open("rb") as file:
                content = file.read(4 << 20).rstrip(b"\0") + bytes(4096)
            (folder / "member/wal" / log.name).write_bytes(content)


@contextlib.contextmanager
def opened(source):
    with (
        tempfile.TemporaryDirectory() as folder,
        open_database(source, Path(folder), "the file", Meter(None, "import")) as database,
    ):
        yield database, Path(folder)


def contents_of(source):
    """As `LoneEtcd.contents`, but from kbackup's reader."""
    with opened(source) as (database, _):
        keys = database.keys
        return keys.revision, {each.key: (each.revision, each.value) for each in keys}


def kine(path):
    """An open database with the table and the journal mode of k3s."""
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("PRAGMA synchronous=OFF")
    numbers = ("created", "deleted", "create_revision", "prev_revision", "lease")
    columns = ["id INTEGER PRIMARY KEY AUTOINCREMENT", "name TEXT"]
    columns += [*(f"{name} INTEGER" for name in numbers), "value BLOB", "old_value BLOB"]
    database.execute(f"CREATE TABLE kine ({', '.join(columns)})")
    database.execute("CREATE INDEX kine_name_id_index ON kine (name, id)")
    return database


def add_row(database, key, value, revision=None, deleted=0):
    query = "INSERT INTO kine (id, name, deleted, value) VALUES (?, ?, ?, ?)"
    return database.execute(query, (revision, key.decode(), deleted, value)).lastrowid


def field(number, value):
    """One protobuf field."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def stored(api_version, kind, namespace, name, rest=b""):
    """A built-in object as the API server stores it."""
    content = field(1, field(1, name) + field(3, namespace)) + rest
    return b"k8s\0" + field(1, field(1, api_version) + field(2, kind)) + field(2, content)
