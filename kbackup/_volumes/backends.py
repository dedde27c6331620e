"""A store as restic addresses it, and the credentials that it gets."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from kbackup._archive.layout import VOLUMES
from kbackup._base.errors import UsageError
from kbackup.stores import BucketUrl, FileStore, Store
from kbackup.stores._view import PastStore

Variables = dict[str, str]
# Each of restic's variables, and those that the store itself may have taken the value from.
_AZURE = {
    "AZURE_ACCOUNT_KEY": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY"),
    "AZURE_ACCOUNT_SAS": ("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"),
    **{name: (name,) for name in ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")},
}
GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Backend:
    """One of restic's back ends, at a store's `volumes/`."""

    root: str
    """The address to which a repository's name is appended."""
    own: Callable[[], Variables] = dict
    """The caller's credentials."""
    scoped: Callable[[str, str, bool], Variables] | None = None
    """Returns credentials, given a folder of the store, a role, and whether they may write."""
    settings: Variables = field(default_factory=dict)
    options: tuple[str, ...] = ()
    authority: str | None = None
    """The file of CA certificates that the store is checked against."""
    warnings: tuple[str, ...] = ()
    view: PastStore | None = None
    """The view that this process serves at `root`, for as long as anything refers to it."""


def refuse_unreachable(url: str) -> None:
    if not url.startswith(("s3://", "gs://", "az://")):
        raise UsageError(
            f"Pods cannot reach the store {url}, so the files of volumes need one on s3://, gs:// "
            "or az://."
        )


def backend_of(store: Store, endpoint: str | None = None) -> Backend:
    """Return restic's back end for a store. `endpoint` replaces an S3 store's own.

    A view's back end works only on this machine.
    """
    if isinstance(store, PastStore):
        return _served(store)
    scheme = store.url.partition("://")[0]
    if scheme == "s3":
        return _s3(store.url, endpoint)
    if endpoint:
        raise UsageError("--mover-endpoint is for a store on S3.")
    if isinstance(store, FileStore):
        return Backend(f"local:{store.url}/{VOLUMES}")
    if scheme == "gs":
        bucket, prefix, _ = BucketUrl.parse(store.url, [])
        return Backend(
            f"gs:{bucket}:/{prefix}{VOLUMES}", lambda: _given({GOOGLE_FILE: (GOOGLE_FILE,)})
        )
    settings = getattr(store, "settings", {})
    if scheme == "az" and not settings.keys() & {"endpoint", "use_emulator"}:
        container, prefix, _ = BucketUrl.parse(store.url, ["account"])
        names = {"account_key": "AZURE_ACCOUNT_KEY", "sas_key": "AZURE_ACCOUNT_SAS"}
        keys = {to: settings[name] for name, to in names.items() if name in settings}
        return Backend(
            f"azure:{container}:/{prefix}{VOLUMES}",
            lambda: _given(_AZURE) | keys,
            settings={"AZURE_ACCOUNT_NAME": settings.get("account_name", "")},
        )
    raise UsageError(f"restic cannot use the store {store.url}, so it cannot hold volumes' files.")


def _served(view: PastStore) -> Backend:
    from kbackup._volumes.view_server import serve

    return Backend(f"rest:{serve(view)}", view=view)


def _s3(url: str, endpoint: str | None) -> Backend:
    from kbackup.stores._s3_access import S3Access

    access = S3Access(url)
    lookup = {"path": "path", "virtual": "dns"}.get(access.options.get("addressing", ""))
    ignored = sorted(access.options.keys() & {"sse", "kms_key", "storage_class"})
    warning = f"The volumes' files get the bucket's defaults, and not {', '.join(ignored)}."
    return Backend(
        f"s3:{(endpoint or access.endpoint).rstrip('/')}/{access.bucket}/{access.prefix}{VOLUMES}",
        access.own,
        access.scoped,
        settings={"AWS_DEFAULT_REGION": access.region} if access.region else {},
        options=(f"--option=s3.bucket-lookup={lookup}",) if lookup else (),
        authority=access.authority,
        warnings=(warning,) if ignored else (),
    )


def _given(sources: dict[str, tuple[str, ...]]) -> Variables:
    values = {
        name: next(filter(None, map(os.environ.get, each)), "") for name, each in sources.items()
    }
    return {name: value for name, value in values.items() if value}


def file_text(path: str) -> str:
    try:
        return Path(path).read_text("utf-8")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}, which the movers need: {error}.") from None


def certificates_in(path: str) -> str:
    """Return each certificate of a bundle once, without its comments or any private key."""
    try:
        found = _CERTIFICATE.findall(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}, which the movers need: {error}.") from None
    if not found:
        raise UsageError(f"The CA bundle {path} holds no certificate in PEM format.")
    return "".join(f"{each.decode()}\n" for each in dict.fromkeys(found))
