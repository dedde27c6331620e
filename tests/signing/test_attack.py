"""Someone with write access and all public information attacks a bucket with Object Lock.

`ATTACK_SEEDS=0-49` tries more seeds.
"""

import contextlib
import json
import os
import random
import re
from urllib.parse import quote

import pytest

import kbackup
from kbackup._archive.envelope import Moved, digest, seal, seal_copy, unseal
from kbackup._archive.keys.writer_keys import WriterKey
from kbackup._archive.records import Record
from kbackup._base.times import now
from kbackup.stores import open_store
from tests.support import make
from tests.support.signing import Keys, read

pytestmark = pytest.mark.extended

FIRST, _, LAST = os.environ.get("ATTACK_SEEDS", "0").partition("-")
PREFIX = "some/prefix/"


class Attacker:
    """Has the bucket's credentials, the public key, keys of its own, and dev's writer key."""

    def __init__(self, seed, minio, bucket, evil_stores, keys):
        self.random, self.client, self.bucket = random.Random(seed), minio.client, bucket
        self.store, self.evil_stores, self.keys = minio.url(bucket), evil_stores, keys
        self.seen = {key: read(self.store, key) for key in self.listed()}
        self.names = [key for key in self.seen if key.startswith("commits/")]

    def listed(self):
        return sorted(each.key for each in open_store(self.store).list(""))

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=PREFIX + key, Body=data)

    def some_key(self):
        records = [key for key in self.seen if key.endswith(".json")]
        return self.random.choice(self.random.choice([records, list(self.seen)]))

    def act(self):
        acts = [self.plant, self.plant, self.alter, self.rename, self.replay, self.overwrite]
        self.random.choice([*acts, self.delete, self.graft, self.mark])()

    def plant(self):
        """Store a sound backup with the evil object, under a new name or a real one."""
        evil = self.random.choice(self.evil_stores)
        record = unseal(read(evil, "commits/evil.json"), Record, "")
        key = self.random.choice([*self.names, f"commits/p{self.random.randrange(99)}.json"])
        planted = record.model_copy(update={"name": key[8:-5], "created": now()})
        for each in open_store(evil).list(record.prefix):
            self.put(planted.prefix + each.key.removeprefix(record.prefix), read(evil, each.key))
        stranger = Keys(self.keys.identity.parent / str(self.random.random()))
        signing = self.random.choice([None, stranger.prod, self.keys.dev])
        self.put(key, seal(planted, signing and WriterKey.read(signing).signer, key))

    def graft(self):
        """Point a real signature at other files."""
        key = self.random.choice(self.names)
        real = unseal(self.seen[key], Record, key)
        evil = self.random.choice(self.evil_stores)
        record = unseal(read(evil, "commits/evil.json"), Record, "")
        for each in open_store(evil).list(record.prefix):
            self.put(each.key.replace("/evil/", f"/{real.name}/"), read(evil, each.key))
        self.put(key, seal_copy(real.signature, Moved(record.attempt)))

    def alter(self):
        """Change a record, and make its checksum right again."""
        key = self.random.choice([key for key in self.seen if key.endswith(".json")])
        head, message, _ = self.seen[key].split(b"\n")
        message = re.sub(rb'"(created|end|started)":"2\d\d\d', rb'"\1":"2001', message) + b"\n"
        rest = b'"signature":%s' % json.dumps(json.loads(self.seen[key])["signature"]).encode()
        head = re.sub(rb"[0-9a-f]{64}", digest(rest + message).encode(), head, count=1)
        self.put(key, b"%s\n%s}" % (head, message))

    def rename(self):
        self.put(self.some_key(), self.seen[self.some_key()])

    def replay(self):
        key = self.some_key()
        self.put(key, self.seen[key])

    def overwrite(self):
        self.put(self.some_key(), self.random.randbytes(self.random.randrange(300)))

    def delete(self):
        self.client.delete_object(Bucket=self.bucket, Key=PREFIX + self.some_key())

    def mark(self):
        log = next(key for key in self.seen if "/log/" in key).partition("log/")[0]
        first, base = (self.random.randrange(1, 9) for _ in range(2))
        self.put(f"{log}pruned/{first:012}-{base:012}", b"")


def maps(kube, ns):
    found = kube.list("ConfigMap", ns)
    return {each["metadata"]["name"] for each in found} - {"kube-root-ca.crt"}


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_nothing_unsigned_is_restored_and_nothing_real_is_lost(
    seed, source, ns, save, minio, keys, tmp_path
):
    bucket = minio.new_bucket(ObjectLockEnabledForBucket=True)
    store, real = minio.url(bucket, "&lock_for=1d&lock_mode=compliance"), {}
    own = {"kinds": "cm", "writer_key": keys.prod}
    with kbackup.watch(
        store, "live", cluster=source.cluster, namespaces=ns, max_delay="0.2s", **own
    ) as watch:
        for name in ("monday", "tuesday"):
            source.create(ns, make.config_map(name))
            save(name, store, **own)
            real[name] = real["live"] = maps(source, ns)
            watch.flush()
    source.delete("ConfigMap", ns, "monday")
    kbackup.restore(kbackup.open(store, "monday", identity=keys.identity), cluster=source.cluster)
    source.create(ns, make.config_map("evil"))
    evil_stores = [tmp_path / "plain", tmp_path / "sealed"]
    for folder, key in zip(evil_stores, (None, keys.public), strict=True):
        save("evil", folder, kinds="cm", cluster_name="prod", encrypt_to=key)
    source.delete("ConfigMap", ns, "evil")

    before = now()
    attacker = Attacker(seed, minio, bucket, evil_stores, keys)
    given = {"identity": attacker.random.choice([keys.identity, keys.last_year])}
    given |= {"trust": keys.trust} if given["identity"] == keys.last_year else {}
    for _ in range(3):
        for _ in range(4):
            attacker.act()
        for name in ["latest", *(each.name for each in kbackup.backups(store))]:
            with contextlib.suppress(kbackup.Error):
                backup = kbackup.open(store, name, **given)
                assert name != "latest" or backup.trusted
                kbackup.restore(backup, cluster=source.cluster, salvage=True)
            assert "evil" not in maps(source, ns), name
        with contextlib.suppress(kbackup.Error):
            kbackup.undo(store, cluster=source.cluster, **given)
        assert "evil" not in maps(source, ns)
        with contextlib.suppress(kbackup.PartialError):
            pruned = kbackup.prune(store, keep_last=2, dry_run=True, **given)
            assert not [e for e in pruned.items if e.name in real and e.action != "keep"]

    for name, expected in real.items():
        try:
            kbackup.verify(store, name, **given)
            whole = store
        except kbackup.Error as error:
            assert not kbackup.status(store, **given).ok
            advice = re.search(r'is whole in store="([^"]+)"', str(error))
            whole = advice[1] if advice else pytest.fail(str(error))
        assert kbackup.verify(whole, name, **given).items[0].signed

        view = f"{store}&as_of={quote(before.isoformat())}"
        backup, to = kbackup.open(view, name, **given), f"{ns}-{name}"
        kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: to})
        assert maps(source, to) == expected
    kbackup.copy_all(store, tmp_path / "rebuilt", allow_partial=True, cluster_name="prod", **given)
    for name in real:
        assert kbackup.verify(tmp_path / "rebuilt", name, **given).items[0].signed
    assert kbackup.copy_all(view, tmp_path / "clean", **given).complete
    assert kbackup.verify(tmp_path / "clean", **given).ok
    assert {each.name for each in kbackup.backups(tmp_path / "clean")} == real.keys()
