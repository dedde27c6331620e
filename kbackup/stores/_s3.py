"""A store in S3, or in a service that speaks its protocol."""

import base64
import builtins
import contextlib
import hashlib
import itertools
import re
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import botocore.config
import botocore.session
import urllib3
from botocore.exceptions import BotoCoreError, ClientError

from kbackup._base.errors import StoreError, UsageError
from kbackup._base.retry import Budget, with_retries
from kbackup._base.times import now, parse_duration, timestamp
from kbackup.stores._bucket_url import BucketUrl
from kbackup.stores._protocol import (
    KeyArchivedError,
    KeyExistsError,
    KeyLockedError,
    KeyMissingError,
    KeyVersion,
    Readable,
    Retention,
    StoredKey,
    VersionsRefusedError,
    check_key,
)
from kbackup.stores._s3_versions import ENTRIES, keep_order, newest_first
from kbackup.stores._view import with_as_of

OPTIONS = (
    "endpoint",
    "region",
    "profile",
    "addressing",
    "sse",
    "kms_key",
    "storage_class",
    "lock_mode",
    "lock_for",
    "timeout",
    "as_of",
)
_PUT_OPTIONS = {
    "sse": "ServerSideEncryption",
    "kms_key": "SSEKMSKeyId",
    "storage_class": "StorageClass",
}
_TRIES = 4
# The failures of a conditional write, which botocore does not retry.
_PUT_BUDGETS = {
    "NotImplemented": Budget(2, first_wait=0),
    "ConditionalRequestConflict": Budget(_TRIES, first_wait=0.2),
}
_ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")
# Only chunks go into the archive classes, because kbackup must be able to read records, indexes and
# changes at once.
_CHUNK_KEY = re.compile(r".*/[0-9]+\.jsonl\.zst(?:\.age)?")
_LIST_VERSIONS, _READ_VERSION = "list the versions of", "read a version of"
_RIGHTS = {_LIST_VERSIONS: "s3:ListBucketVersions", _READ_VERSION: "s3:GetObjectVersion"}


class S3Store:
    """A Store at s3://bucket/prefix. docs/reference/stores.md has the options."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket, self._prefix, options = BucketUrl.parse(url, OPTIONS)
        if "as_of" in options:  # `open_store` takes it out, and makes a view.
            raise UsageError("Give as_of once, and without escapes in its name.")
        self._put_options = {
            to: options[name] for name, to in _PUT_OPTIONS.items() if name in options
        }
        if "kms_key" in options:
            self._put_options.setdefault("ServerSideEncryption", "aws:kms")
        self._archives = options.get("storage_class", "").upper() in _ARCHIVE_CLASSES
        self.write_warning = ""
        """A warning for whoever stores a backup here."""
        if self._archives:
            self.write_warning = (
                f"The objects are stored in the class {options['storage_class']}. They cannot be "
                "restored or verified until they are retrieved from it, which can take hours."
            )
        self._lock_mode = options.get("lock_mode", "governance").upper()
        self._lock_for = parse_duration(options["lock_for"]) if "lock_for" in options else None
        if "lock_mode" in options and (
            not self._lock_for or self._lock_mode not in ("GOVERNANCE", "COMPLIANCE")
        ):
            raise UsageError(
                "lock_mode is governance or compliance, and needs lock_for, as in 30d."
            )
        self._conditional = True
        self._is_directory_bucket = self._bucket.endswith(("--x-s3", "--xa-s3"))
        seconds = parse_duration(options.get("timeout", "60s")).total_seconds()
        try:
            config = botocore.config.Config(
                connect_timeout=min(10, seconds),
                read_timeout=seconds,
                max_pool_connections=32,
                retries={"mode": "standard", "total_max_attempts": _TRIES},
                s3={"addressing_style": options.get("addressing", "auto")},
                # The newer default checksums break several compatible stores.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            )
            # boto3 would add nothing but the time that it takes to import.
            session = botocore.session.Session(profile=options.get("profile"))
            if "region" in options:
                session.set_config_variable("region", options["region"])
            self._s3 = session.create_client(
                "s3", endpoint_url=options.get("endpoint"), config=config
            )
            self._s3.meta.events.register("before-call.s3.PutObjectRetention", _add_md5)
            self._s3.meta.events.register("after-call.s3.ListObjectVersions", keep_order)
        except (BotoCoreError, ValueError) as error:
            raise StoreError(f"Cannot open {url}: {error}.") from error

    def put(self, key: str, data: bytes) -> None:
        request = self._at(key) | self._put_options | {"Body": data} | self._checksum(data)
        if self._archives and not _CHUNK_KEY.fullmatch(key):
            del request["StorageClass"]
        if self._lock_for:
            request["ObjectLockMode"] = self._lock_mode
            request["ObjectLockRetainUntilDate"] = now() + self._lock_for
        with self._errors("write", key):
            with_retries(lambda: self._put(request), lambda error: _PUT_BUDGETS.get(_code(error)))

    def _checksum(self, data: bytes) -> dict[str, str]:
        """Return the checksum parameter: MD5, or CRC32 for a directory bucket, which refuses MD5.

        Every compatible store knows MD5.
        """
        if self._is_directory_bucket:
            return {"ChecksumCRC32": base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()}
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        return {"ContentMD5": base64.b64encode(digest).decode()}

    def _put(self, request: dict[str, Any]) -> None:
        try:
            self._s3.put_object(**request, **({"IfNoneMatch": "*"} if self._conditional else {}))
        except ClientError as error:
            if _code(error) == "NotImplemented":
                self._conditional = False  # The writer's probe notices, and warns.
            raise

    def open(self, key: str) -> Readable:
        with self._errors("read", key):
            return _Download(self, key, self._s3.get_object(**self._at(key))["Body"])

    def list(self, prefix: str) -> Iterator[StoredKey]:
        with self._errors("list", prefix):
            for item in self._paged("list_objects_v2", prefix, "Contents"):
                key = item["Key"].removeprefix(self._prefix)
                # botocore's zones run Python code at each comparison.
                yield StoredKey(key, item["Size"], item["LastModified"].astimezone(UTC))

    def delete(self, key: str) -> None:
        # A plain delete would succeed on a locked key, and only hide it.
        if lock := self.lock_on(key):
            raise KeyLockedError(f"{key} in {self.url} is {lock}.")
        with self._errors("delete", key):
            self._s3.delete_object(**self._at(key))

    def lock_on(self, key: str) -> str | None:
        if not self.may_lock():
            return None
        with contextlib.suppress(KeyMissingError), self._errors("inspect", key):
            return _lock_in(self._s3.head_object(**self._at(key)))
        return None

    def hidden_versions(self, prefix: str) -> int:
        if self._is_directory_bucket:  # It has neither versions nor locks.
            return 0
        with self._errors(_LIST_VERSIONS, prefix):
            versions = self._paged("list_object_versions", prefix, "Versions")
            return sum(not version["IsLatest"] for version in versions)

    def check_versioned(self) -> None:
        never = f"as_of needs a versioned bucket, and s3://{self._bucket} has never kept versions."
        if self._is_directory_bucket:
            raise StoreError(never)
        with self._errors("inspect", ""):
            try:
                if not self._s3.get_bucket_versioning(Bucket=self._bucket).get("Status"):
                    raise StoreError(never)
                return
            except ClientError as error:
                if _code(error) != "AccessDenied":
                    raise
        # What was written without versioning has the id "null".
        if all(each.id == "null" for own in self.versions("") for each in own):
            raise StoreError(
                f"as_of needs a versioned bucket, and no key in {self.url} has a version. Asking "
                "the bucket itself needs s3:GetBucketVersioning."
            )

    def versions(self, prefix: str) -> Iterator[builtins.list[KeyVersion]]:
        if self._is_directory_bucket:
            return
        with self._errors(_LIST_VERSIONS, prefix):
            entries = self._paged("list_object_versions", prefix, ENTRIES)
            for key, own in itertools.groupby(entries, lambda each: str(each["Key"])):
                yield newest_first(key.removeprefix(self._prefix), own)

    def open_version(self, version: KeyVersion, part: range | None = None) -> Readable:
        span = {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        with self._errors(_READ_VERSION, version.key):
            body = self._s3.get_object(**self._version_at(version), **span)["Body"]
        return _Download(self, version.key, body)

    def lock_on_version(self, version: KeyVersion) -> str | None:
        if not self.may_lock():
            return None
        with contextlib.suppress(KeyMissingError), self._errors(_READ_VERSION, version.key):
            return _lock_in(self._s3.head_object(**self._version_at(version)))
        return None

    def copy_version(self, version: KeyVersion, key: str) -> None:
        options = {name: each for name, each in self._put_options.items() if name != "StorageClass"}
        with self._errors("copy a version to", key):
            self._s3.copy_object(
                **self._at(key),
                **options,
                CopySource=self._version_at(version),
                MetadataDirective="REPLACE",
            )

    def url_as_of(self, moment: datetime) -> str:
        return with_as_of(self.url, moment)

    def may_lock(self) -> bool:
        return self._lock_configuration is not None

    def shows_lock_of(self, key: str) -> bool:
        with self._errors("inspect", key):
            try:
                self._s3.get_object_retention(**self._at(key))
            except ClientError as error:
                return _code(error) != "AccessDenied"
        return True

    def retention(self) -> Retention | None:
        if self._lock_for:
            return Retention(self._lock_for, self._lock_mode)
        default = (self._lock_configuration or {}).get("Rule", {}).get("DefaultRetention", {})
        days = default.get("Days", 0) + 366 * default.get("Years", 0)
        return Retention(timedelta(days), default["Mode"]) if days else None

    def retained_until(self, key: str) -> datetime | None:
        with self._errors("inspect", key):
            head = self._s3.head_object(**self._at(key))
        until: datetime | None = head.get("ObjectLockRetainUntilDate")
        return until

    def retain(self, key: str, until: datetime, mode: str) -> datetime:
        until = until.replace(microsecond=0) + timedelta(seconds=1)
        with self._errors("lock", key):
            try:
                return self._put_retention(key, until, mode)
            except ClientError:
                # S3 refuses to shorten or weaken a lock, in words that differ by service.
                head = self._s3.head_object(**self._at(key))
                own: datetime | None = head.get("ObjectLockRetainUntilDate")
                if own is None or own <= now():
                    raise
                strictest = mode if mode == "COMPLIANCE" else head["ObjectLockMode"]
                if own >= until and head["ObjectLockMode"] == strictest:
                    return own
                return self._put_retention(key, max(own, until), strictest)

    def _put_retention(self, key: str, until: datetime, mode: str) -> datetime:
        retention = {"Mode": mode, "RetainUntilDate": until}
        self._s3.put_object_retention(**self._at(key), Retention=retention)
        return until

    @cached_property
    def _lock_configuration(self) -> dict[str, Any] | None:
        """The bucket's Object Lock configuration, or None if it has no Object Lock."""
        if self._is_directory_bucket:
            return None
        with self._errors("inspect", ""):
            try:
                answer = self._s3.get_object_lock_configuration(Bucket=self._bucket)
            except ClientError as error:
                # Where the answer is withheld, each key is asked instead.
                return None if _code(error) == "ObjectLockConfigurationNotFoundError" else {}
        return dict(answer.get("ObjectLockConfiguration", {}))

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + check_key(key)}

    def _version_at(self, version: KeyVersion) -> dict[str, Any]:
        return self._at(version.key) | {"VersionId": version.id}

    def _paged(self, operation: str, prefix: str, field: str) -> Iterator[dict[str, Any]]:
        paginator = self._s3.get_paginator(operation)
        for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
            yield from page.get(field, ())

    @contextlib.contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        where = f"s3://{self._bucket}/{self._prefix}{key}"
        try:
            yield
        except ClientError as error:
            if _code(error) in ("NoSuchKey", "NoSuchVersion", "404"):
                raise KeyMissingError(f"{where} is missing.") from None
            if _code(error) == "InvalidObjectState":
                storage_class = error.response.get("Error", {}).get("StorageClass")
                raise KeyArchivedError(
                    f"{where} is archived{f' in {storage_class}' if storage_class else ''}. "
                    "Retrieve it first, as with `aws s3api restore-object`."
                ) from None
            if _code(error) == "PreconditionFailed":
                raise KeyExistsError(f"{where} exists already.") from None
            message = error.response.get("Error", {}).get("Message", "").rstrip(".")
            cause = f"{message} ({_code(error)})."
            if verb in _RIGHTS and _code(error) in ("AccessDenied", "403", "NotImplemented"):
                right = "" if _code(error) == "NotImplemented" else f" That needs {_RIGHTS[verb]}."
                raise VersionsRefusedError(f"Cannot {verb} {where}: {cause}{right}") from error
            if self._lock_for and verb == "write" and _code(error) == "AccessDenied":
                cause += " With lock_for, writing also needs s3:PutObjectRetention."
            elif verb == "lock" and _code(error) == "AccessDenied":
                cause += " That needs s3:PutObjectRetention and s3:GetObjectRetention."
            raise StoreError(f"Cannot {verb} {where}: {cause}") from error
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            raise StoreError(f"Cannot {verb} {where}: {str(error).rstrip('.')}.") from error


class _Download:
    def __init__(self, store: S3Store, key: str, body: Any) -> None:
        self._store, self._key, self._body = store, key, body

    def read(self, size: int, /) -> bytes:
        with self._store._errors("read", self._key):
            return bytes(self._body.read(size))

    def close(self) -> None:
        self._body.close()


def _lock_in(head: dict[str, Any]) -> str | None:
    if head.get("ObjectLockLegalHoldStatus") == "ON":
        return "under a legal hold"
    until = head.get("ObjectLockRetainUntilDate")
    if until and until > now():
        return f"locked until {timestamp(until)} ({head['ObjectLockMode'].lower()} mode)"
    return None


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """Add an MD5 to the request.

    botocore would send only a CRC32, and several compatible stores insist on an MD5.
    """
    digest = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(digest).decode()


def _code(error: Exception) -> str:
    if not isinstance(error, ClientError):
        return ""
    return str(error.response.get("Error", {}).get("Code", ""))
