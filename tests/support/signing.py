"""Keys, and what someone who can write to a store does with or without one."""

import kbackup
from kbackup._archive.commits import read_record
from kbackup._archive.envelope import seal
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.writer_keys import WriterKey
from kbackup.stores import open_store


class Keys:
    """An identity that has issued the writer keys of prod and dev."""

    def __init__(self, folder):
        folder.mkdir()
        self.identity, self.last_year, self.trust = (
            folder / name for name in ("key.txt", "last-year.txt", "trust.txt")
        )
        self.public = kbackup.keygen(self.identity)
        self.last_year.write_bytes(self.identity.read_bytes())
        self.prod, self.dev = folder / "prod.key", folder / "dev.key"
        for file in (self.prod, self.dev):
            kbackup.keygen(file, writer_for=file.stem, identity=self.identity)
        self.trust.write_text(kbackup.trust_file(self.identity))

    def successor(self, **arguments):
        file = self.identity.with_name("prod-2.key")
        kbackup.keygen(file, writer_for="prod", identity=self.identity, successor=True, **arguments)
        return file


def read(store, key):
    stream = open_store(store).open(key)
    try:
        return b"".join(iter(lambda: stream.read(1 << 20), b""))
    finally:
        stream.close()


def overwrite(store, key, data):
    open_store(store).delete(key)
    open_store(store).put(key, data)


def forge(store, name, writer_key=None, **fields):
    """Give a backup's record these fields, and sign it with a writer key, an identity or none."""
    record = read_record(open_store(store), name).model_copy(update=fields)
    key, signer = f"commits/{name}.json", None
    if writer_key:
        signer = Keyring(writer_key).own_signer if writer_key.suffix == ".txt" else None
        signer = signer or WriterKey.read(writer_key).signer
    overwrite(store, key, seal(record, signer, key))
