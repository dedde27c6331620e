"""Storing what was read. The server may have compacted it since, so no failure may discard it."""

import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kbackup._archive.encryption import EncryptionChoiceError, Recipients, require_encryption_choice
from kbackup._archive.keys.keyring import Keyring, Passphrase
from kbackup._archive.layout import generated_name
from kbackup._archive.protection import signer_for
from kbackup._archive.records import Contents, Details, Record
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import Error, ExistsError, StoreError
from kbackup._base.signals import holding_signals
from kbackup._base.threads import check_cancelled, in_background, stop_with, wait_for
from kbackup._kube.identity import Entry
from kbackup._model.objects import ObjectSet
from kbackup.stores import FileStore, Store
from kbackup.stores._registry import default_folder

# A store that takes no chunk for this long counts as dead. Its own retries can take minutes.
PATIENCE_SECONDS = 20
_STEM_LENGTH = 120  # With a suffix, a name stays within its limit of 128.


@dataclass(frozen=True)
class Destination:
    """Where and how the caller wants the rescue stored."""

    store: Callable[[], Store]
    name: str
    keys: Sequence[str]
    passphrase: Passphrase | None
    no_encryption: bool
    keyring: Keyring


@dataclass(frozen=True)
class Kept:
    """A stored rescue."""

    writer: BackupWriter
    record: Record
    elsewhere: str = ""
    """Where the rescue is stored and why, if that is not as the caller wanted."""


class Keeper:
    """Stores one rescue at its destination, or else in a folder on this machine."""

    def __init__(
        self,
        objects: ObjectSet,
        destination: Destination,
        commit: Callable[[BackupWriter, Contents], Record],
    ) -> None:
        self._objects, self._wanted, self._commit = objects, destination, commit
        given = destination.passphrase
        self._passphrase = given if isinstance(given, str) else None
        self._recipients: Recipients | None = None
        self._kept: Kept | None = None

    def keep(self, details: Details) -> Kept:
        """Store the rescue as wanted, or on this machine if that fails.

        Only an interruption is passed on.
        """
        wanted = self._wanted
        try:
            if callable(wanted.passphrase):
                self._passphrase = wanted.keyring.passphrase = wanted.passphrase()
            if wanted.name == self._passphrase:  # As after `--passphrase VALUE`.
                wanted = self._wanted = replace(wanted, name=generated_name("rescue"))
            recipients = Recipients.make(wanted.keys, self._passphrase, wanted.no_encryption)
            self._recipients = recipients
            writer, record = self._write(wanted.store, wanted.name, recipients, details)
        except Exception as error:
            return self.keep_nearby(details, _cause(error))
        return Kept(writer, record)

    def keep_nearby(self, details: Details, cause: str) -> Kept:
        """Store the rescue in the default folder, or failing that in a temporary one."""
        if self._kept:  # A Ctrl-C that was put off while it was stored.
            return self._kept
        causes = [cause]
        with holding_signals():
            recipients = self._best_recipients()
            for folder in (default_folder, _temporary_folder):
                try:
                    writer, record = self._write_under_free_name(folder, recipients, details)
                except Exception as error:
                    causes.append(_cause(error))
                else:
                    self._kept = Kept(writer, record, self._say(writer, causes))
                    return self._kept
        raise StoreError(
            f"{' '.join(dict.fromkeys(causes))} Nothing was saved, so run the rescue again AT "
            "ONCE. Any folder that can be written will do as --store."
        )

    def _best_recipients(self) -> Recipients:
        """Return the wanted recipients, or none if encrypting to them fails."""
        wanted = self._wanted
        try:
            best = self._recipients or Recipients.make(
                wanted.keys, self._passphrase or None, wanted.no_encryption
            )
            best.encrypt(b"")
        except Exception:
            return Recipients()
        return best

    def _say(self, writer: BackupWriter, causes: list[str]) -> str:
        wanted, recipients = self._wanted, writer.recipients
        how = ""
        if not recipients.public_keys and (wanted.keys or wanted.passphrase is not None):
            how = ", NOT ENCRYPTED"
        elif wanted.passphrase is not None and not recipients.wrapped_key:
            how = ", without the passphrase"
        return (
            f"The rescue is NOT stored as asked. {' '.join(dict.fromkeys(causes))} "
            f"It is kept as {writer.name!r} in {writer.store.url} instead{how}."
        )

    def _write_under_free_name(
        self, folder: Callable[[], str], recipients: Recipients, details: Details
    ) -> tuple[BackupWriter, Record]:
        store, name = partial(FileStore, folder()), self._wanted.name
        try:
            return self._write(store, name, recipients, details)
        except ExistsError:
            free = f"{name[:_STEM_LENGTH]}-{secrets.token_hex(3)}"
            return self._write(store, free, recipients, details)

    def _write(
        self, opening: Callable[[], Store], name: str, recipients: Recipients, details: Details
    ) -> tuple[BackupWriter, Record]:
        """Write in a thread, which is left behind if the store stops answering."""
        objects, done, given_up = self._objects, threading.Event(), threading.Event()
        moved_at = time.monotonic()

        def move_on() -> None:
            nonlocal moved_at
            check_cancelled()
            moved_at = time.monotonic()

        def bodies() -> Iterator[tuple[Entry, bytes]]:
            for pair in objects.read(objects.all_entries()):
                move_on()
                yield pair

        def write() -> tuple[BackupWriter, Record]:
            stop_with(given_up)
            try:
                store = opening()
                if any(type.id == "secrets" for type in objects.types):
                    no_encryption = self._wanted.no_encryption
                    require_encryption_choice(store, recipients, no_encryption, "rescue")
                signer = signer_for(store, recipients, self._wanted.keyring)
                with BackupWriter(store, name, recipients, signer=signer) as writer:
                    writer.contents.add_all(bodies())
                    move_on()
                    contents = writer.contents.finish(
                        details, objects.catalog, point_in_time=not details.unpinned
                    )
                    move_on()
                    return writer, self._commit(writer, contents)
            finally:
                done.set()

        result = in_background(write)
        try:
            while not wait_for(done, 0.1):
                if time.monotonic() - moved_at > PATIENCE_SECONDS:
                    raise StoreError(f"The store has not answered for {PATIENCE_SECONDS:g} s.")
        finally:
            given_up.set()
        return result()


def _temporary_folder() -> str:
    return os.path.abspath(tempfile.mkdtemp(prefix="kbackup-rescue-"))


def _cause(error: Exception) -> str:
    """Describe a failure in one sentence, without advice that is too late now."""
    if isinstance(error, EncryptionChoiceError):
        return "Secrets in a remote store need a key, a passphrase or --no-encryption."
    if isinstance(error, ExistsError):
        return "Its name is taken in the store."
    if isinstance(error, EOFError):
        return "No passphrase was given."
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return f"{text.rstrip('.: ')}."
