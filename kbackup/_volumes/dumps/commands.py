"""Running one dump or one load in a Pod."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from kbackup._base.errors import ClusterError, DamagedError, StoreError
from kbackup._base.text import size_text
from kbackup._base.wording import note_verbatim
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, key_of
from kbackup._model.dumps import SavedDump, StoredDump, workload_text
from kbackup._model.volumes import MoverOptions
from kbackup._volumes.dumps import annotations
from kbackup._volumes.dumps.pods import Storage, is_running, workload_of
from kbackup._volumes.objects import VolumeError
from kbackup._volumes.pod_secrets import without_secrets

if TYPE_CHECKING:
    from kbackup._archive.dumps import DumpWriter

DUMPS_AT_ONCE = 3
# A command may write a whole file before it prints it.
_SILENT_SECONDS = 3600
_TELL_EVERY_BYTES = 1 << 20


def take_dump(
    client: Client,
    pod: Manifest,
    name: str,
    writer: "DumpWriter",
    options: MoverOptions,
    tell: Callable[[str], None],
    like: SavedDump | None = None,
) -> SavedDump:
    """Store the output of a Pod's dump command. Raise VolumeError if it is not known to be whole.

    The commands of `like` stand in for those that the Pod does not name.
    """
    from kbackup._cluster.pod_streams import output_of

    command = annotations.dump_command(pod) or (like.dump_command if like else ())
    if not command:
        raise VolumeError(f"the Pod {key_of(pod).name} has no {annotations.DUMP}")
    if not is_running(pod):
        raise VolumeError(f"the Pod {key_of(pod).name} is not running")
    container = annotations.container_of(pod, like.container if like else "")
    load: tuple[str, ...] = ()
    with contextlib.suppress(VolumeError):  # The dump is worth having all the same.
        load = annotations.load_command(pod)
    is_given = "timeout" in options.model_fields_set
    seconds = options.timeout.total_seconds() if is_given else _SILENT_SECONDS
    with (
        _as_failure_of("dump", client, pod, container),
        output_of(client.transport, key_of(pod), container, command, seconds) as pieces,
    ):
        written = writer.write(_told(pieces, tell, "dumped"))
    if not written.size:
        raise VolumeError("the dump command printed nothing")
    return SavedDump(
        namespace=key_of(pod).namespace,
        name=name,
        workload=workload_text(workload_of(pod)),
        pod=key_of(pod).name,
        container=container,
        **written._asdict(),
        **Storage.of(pod["spec"])._asdict(),
        dump_command=command,
        load_command=load or (like.load_command if like else ()),
        extension=annotations.extension_of(pod),
    )


def load_dump(
    client: Client,
    pod: Manifest,
    dump: StoredDump,
    tell: Callable[[str], None],
    secrets: Iterable[Manifest],
) -> None:
    """Feed a dump to a Pod's load command, or to the saved one, or raise VolumeError.

    `secrets` are those that were saved with the dump. They are kept out of an error.
    """
    from kbackup._cluster.pod_streams import feed

    saved = dump.saved
    command = annotations.load_command(pod) or saved.load_command
    if not command:
        raise VolumeError(f"the Pod {key_of(pod).name} has no {annotations.LOAD}")
    container = annotations.container_of(pod, saved.container)
    try:
        with _as_failure_of("load", client, pod, container, secrets):
            pieces = _told(dump.read(), tell, f"of {size_text(saved.size)} loaded")
            feed(client.transport, key_of(pod), container, command, saved.size, pieces)
    except (DamagedError, StoreError) as error:
        raise VolumeError(f"the dump cannot be read: {error}".rstrip(".")) from error


def _told(pieces: Iterable[bytes], tell: Callable[[str], None], done: str) -> Iterator[bytes]:
    size = told = 0
    for piece in pieces:
        yield piece
        size += len(piece)
        if size - told >= _TELL_EVERY_BYTES:
            told = size
            tell(f"{size_text(size)} {done}")


@contextlib.contextmanager
def _as_failure_of(
    what: str, client: Client, pod: Manifest, container: str, secrets: Iterable[Manifest] = ()
) -> Iterator[None]:
    from kbackup._cluster.pod_streams import StreamError

    failed = f"the {what} command failed in the Pod {key_of(pod).name}"
    try:
        yield
    except StreamError as error:
        output = error.output and without_secrets(client, pod, container, error.output, secrets)
        said = f"; it printed: {note_verbatim(' '.join(output.split()))}" if output else ""
        raise VolumeError(f"{failed}: {error}{said}") from None
    except ClusterError as error:
        raise VolumeError(f"{failed}: it could not be started: {error}".rstrip(".")) from error
