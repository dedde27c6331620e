"""What a schedule is, apart from the options of its backups."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.protection import writing_keyring
from kbackup._base.arguments import check_http_url, check_unicode
from kbackup._base.errors import UsageError
from kbackup._base.schema import OneOrMany
from kbackup._cluster.cluster import Cluster, check_cluster
from kbackup._scheduling.cron import check_cron
from kbackup._scheduling.patching import Patch

# A CronJob's name may have 52 characters, and ours begin with "kbackup-".
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,42}[a-z0-9])?")
_LONGEST_VERIFIED_NAME = 44 - len("-verify")
_LONGEST_DRILLED_NAME = 44 - len("-drill")


@dataclass(frozen=True)
class Schedule:
    """The schedule's own arguments of `kbackup.schedule`. It refuses those that could not run."""

    store: str
    name: str
    image: str
    cron: str | None
    continuous: bool
    run_in: str
    credentials_secret: str | None
    claim: str | None
    cluster: Cluster | None
    cluster_name: str | None
    verify_cron: str | None
    verify_ping: str | None
    drill_cron: str | None
    drill_ping: str | None
    ping: str | None
    push_gateway: str | None
    patch: Patch | Sequence[Patch] | None
    writer_key: KeySource | None
    encrypt_to: OneOrMany | None
    passphrase: bool
    no_encryption: bool

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Schedule":
        return cls(**{each.name: arguments[each.name] for each in dataclasses.fields(cls)})

    def __post_init__(self) -> None:
        check_unicode(self.image, self.credentials_secret, self.claim, self.store)
        check_cluster(self.cluster)
        for text in (self.name, self.run_in):
            if not _NAME.fullmatch(text):
                raise UsageError(
                    f"{text!r} must be up to 44 lower-case letters, digits and dashes."
                )
        if self.cron is None and not self.continuous:
            raise UsageError("Give --cron, such as '0 * * * *', or --continuous.")
        for cron in (self.cron, self.verify_cron, self.drill_cron):
            if cron is not None:
                check_cron(cron)
        if self.drill_cron and len(self.name) > _LONGEST_DRILLED_NAME:
            raise UsageError(
                f"With --drill-cron, a name has up to {_LONGEST_DRILLED_NAME} characters."
            )
        if self.verify_cron and len(self.name) > _LONGEST_VERIFIED_NAME:
            raise UsageError(
                f"With --verify-cron, a name has up to {_LONGEST_VERIFIED_NAME} characters."
            )
        if not self.store or self.store.startswith("memory:"):
            raise UsageError("A schedule needs --store: a bucket, or a folder on a claim.")
        if re.search("[?&]as_of=", self.store):
            raise UsageError("A store with as_of can only be read, so it can take no backups.")
        if self.is_folder and not self.store.startswith(("/", "file:///")):
            raise UsageError("A folder in the Pod must be an absolute path.")
        self._check_pings()
        check_http_url("--push-gateway", self.push_gateway)

    def _check_pings(self) -> None:
        if self.verify_ping and not self.verify_cron:
            raise UsageError("--verify-ping needs --verify-cron.")
        if self.drill_ping and not self.drill_cron:
            raise UsageError("--drill-ping needs --drill-cron.")
        urls = {
            "--ping": self.ping,
            "--verify-ping": self.verify_ping,
            "--drill-ping": self.drill_ping,
        }
        flag_of: dict[str, str] = {}
        for flag, url in urls.items():
            check_http_url(flag, url)
            if url and (other := flag_of.setdefault(url, flag)) != flag:
                raise UsageError(
                    f"{flag} must differ from {other}, or one Job would hide that the other fails."
                )

    @property
    def drills_with_identity(self) -> bool:
        """Whether a drill needs a key that the Pods which take backups do not have."""
        return bool(self.keyring.writer or self.encrypt_to) and not self.passphrase

    @cached_property
    def keyring(self) -> Keyring:
        return writing_keyring(None, None, self.writer_key, self.cluster_name)

    @property
    def is_folder(self) -> bool:
        return "://" not in self.store or self.store.startswith("file:")
