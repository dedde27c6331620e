"""restic on this machine, for reading and looking after the repositories."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from kbackup._base.errors import StoreError, UsageError
from kbackup._base.programs import fetched
from kbackup._base.stopping import abortable
from kbackup._volumes.backends import Backend, Variables
from kbackup._volumes.mover_output import Output
from kbackup._volumes.repositories import TAG

log = logging.getLogger("kbackup")

_PACKAGE = "restic==0.18.1"
_STOP_SECONDS = 10


class ResticError(StoreError):
    """restic failed."""


def restic_program() -> str:
    advice = "Or put restic on the PATH."
    return shutil.which("restic") or str(
        fetched([_PACKAGE], "Fetching restic", advice, lambda text: log.info("%s", text)) / "restic"
    )


@dataclass(frozen=True, repr=False)
class Repository:
    """One repository of a store."""

    backend: Backend
    name: str
    password: str

    def snapshots(self) -> list[dict[str, Any]]:
        """Return the snapshots that kbackup made."""
        listed = self._run("snapshots", "--no-lock", "--json", "--tag", TAG)
        return msgspec.json.decode(listed, type=list[dict[str, Any]] | None) or []

    def snapshot(self, id: str) -> dict[str, Any]:
        return msgspec.json.decode(
            self._run("cat", "--no-lock", "snapshot", id), type=dict[str, Any]
        )

    @contextlib.contextmanager
    def streamed(self, *arguments: str) -> Iterator[IO[bytes]]:
        """Run restic, and give its output as it comes. If it fails, the block's end raises."""
        with tempfile.TemporaryFile() as errors:
            with self._started(arguments, {}, subprocess.PIPE, errors.fileno()) as process:
                assert process.stdout
                with process.stdout as output:
                    yield output
                    while output.read(1 << 20):
                        pass
                process.wait()
            if process.returncode:
                errors.seek(0)
                raise self._failure(arguments[0], errors.read(1 << 20))

    def trees(self) -> dict[str, str]:
        """Return the digest of each snapshot's files, by its id."""
        return {each["id"]: each["tree"] for each in self.snapshots()}

    def forget(self, snapshots: list[str], *, with_data: bool = True) -> None:
        """Remove snapshots, and the data that no other has. A backup under way makes it fail."""
        self._run("unlock")  # It removes only the locks of runs that have died.
        self._run("forget", *(["--prune"] if with_data else []), *snapshots)

    def bytes_used_by(self, snapshots: list[str]) -> int:
        """Return how many bytes of the packs these snapshots need."""
        if not snapshots:
            return 0
        output = self._run("stats", "--no-lock", "--json", "--mode=raw-data", *snapshots)
        stats = msgspec.json.decode(output.splitlines()[-1], type=dict[str, Any])
        header = 41  # The bytes of each blob's header in its pack.
        return int(stats["total_size"] + header * stats.get("total_blob_count", 0))

    def check(self, *, read_data: bool) -> None:
        self._run("check", "--no-lock", *(["--read-data"] if read_data else []))

    def read(self, snapshot: str) -> None:
        """Read and authenticate every byte of one snapshot."""
        # A dump alone passes over a folder that is lost.
        self._run("ls", "--no-lock", snapshot, keep_output=False)
        self._run("dump", "--no-lock", snapshot, "/", keep_output=False)

    def copy_from(self, source: "Repository", snapshots: list[str], is_new: bool) -> dict[str, str]:
        """Copy snapshots into this repository, and return the id that each has here."""
        own, theirs = self._credentials(), source._credentials()
        if any(
            own[name] != theirs[name]
            for name in own.keys() & theirs.keys() - {"AWS_DEFAULT_REGION"}
        ):
            raise UsageError(
                "restic takes one set of credentials, and these stores have two. Copy the backup "
                "to a folder, and from there."
            )
        more = theirs | {
            "RESTIC_FROM_REPOSITORY": source._location,
            "RESTIC_FROM_PASSWORD": source.password,
        }
        if theirs.get("AWS_DEFAULT_REGION") != own.get("AWS_DEFAULT_REGION") and own:
            more["AWS_DEFAULT_REGION"] = ""  # Then each bucket is asked for its own.
        options = [each for each in _options(source.backend) if each not in _options(self.backend)]
        if is_new:
            self._run("init", "--copy-chunker-params", *options, variables=more)
        self._run("copy", "--no-lock", *options, *snapshots, variables=more)
        first = {each["id"]: each.get("original") or each["id"] for each in source.snapshots()}
        here = {each.get("original") or each["id"]: each["id"] for each in self.snapshots()}
        if missing := [each for each in snapshots if first.get(each) not in here]:
            raise ResticError(f"restic did not copy the snapshot {missing[0]}.")
        return {each: here[first[each]] for each in snapshots}

    @property
    def _location(self) -> str:
        return self.backend.root + self.name

    def _credentials(self) -> Variables:
        return self.backend.settings | self.backend.own()

    def _run(
        self, *arguments: str, variables: Variables | None = None, keep_output: bool = True
    ) -> bytes:
        stdout = subprocess.PIPE if keep_output else subprocess.DEVNULL
        with self._started(arguments, variables or {}, stdout, subprocess.PIPE) as process:
            output, errors = process.communicate()
        if process.returncode:
            raise self._failure(arguments[0], errors)
        return output

    @contextlib.contextmanager
    def _started(
        self, arguments: Sequence[str], variables: Variables, stdout: int, stderr: int
    ) -> Iterator["subprocess.Popen[bytes]"]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RESTIC_", "AWS_"))}
        own = {"RESTIC_REPOSITORY": self._location, "RESTIC_PASSWORD": self.password}
        with tempfile.TemporaryDirectory(prefix="kbackup-restic-") as cache:
            process = subprocess.Popen(
                [restic_program(), f"--cache-dir={cache}", *_options(self.backend), *arguments],
                env=inherited | self._credentials() | variables | own,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            try:
                with abortable(lambda: _stop(process)):
                    yield process
            finally:
                _stop(process)

    def _failure(self, command: str, errors: bytes) -> ResticError:
        cause = Output.of(errors.decode(errors="replace")).cause[:600]
        return ResticError(f"restic {command} failed in volumes/{self.name}: {cause}.")


def _options(backend: Backend) -> list[str]:
    return [*backend.options, *([f"--cacert={backend.authority}"] if backend.authority else [])]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """After an interruption, let restic remove its lock."""
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
