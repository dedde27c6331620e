"""Writing the selected objects into a folder, and settling the files of an earlier export."""

import os

from kbackup._base.arguments import expand_path
from kbackup._base.errors import DamagedError
from kbackup._export.absence import why_kept
from kbackup._export.folder import ExportFolder, path_for
from kbackup._kube.identity import Entry, Key
from kbackup._kube.yaml.writing import to_yaml
from kbackup._model.objects import ObjectSet, checked_manifest
from kbackup._model.passwords.values import secrets_in
from kbackup._model.progress import Meter
from kbackup._model.redaction import is_secret
from kbackup._model.results import Problem, identify
from kbackup._model.selection import Selection
from kbackup._results.export import Export
from kbackup._rules.context import Rejection
from kbackup._rules.engine import RuleEngine


class Exporter:
    """Runs one export."""

    def __init__(
        self,
        objects: ObjectSet,
        selection: Selection,
        folder: str | os.PathLike[str],
        *,
        show_secrets: bool,
        is_safety_backup: bool,
    ) -> None:
        self._is_safety_backup = is_safety_backup
        self._objects, self._selection, self._show_secrets = objects, selection, show_secrets
        self._folder, self._out = os.fspath(folder), ExportFolder(expand_path(folder))
        self._engine = RuleEngine.without_target(objects)
        self._left_out: list[Problem] = []
        self._failures: list[Problem] = []
        self._warnings: list[Problem] = []
        self._keep_because: dict[str, str] = {}
        """Why to keep the earlier file of a selected object that got none, by path.

        "" removes it.
        """
        self._secrets: set[Key] = set()
        """The Secrets that were left out, because `show_secrets` is not set."""
        self.damage: DamagedError | None = None

    def run(self, entries: list[Entry], meter: Meter) -> Export:
        self._out.open([_path(entry) for entry in entries])
        for entry, body in self._objects.read(entries, self._lose):
            try:
                self._write(entry, body)
            except DamagedError as error:
                self._lose([entry], error)
            meter.advance()
        reasons = {path: self._why_kept(path, content) for path, content in self._out.unwritten()}
        kept = {path: reason for path, reason in reasons.items() if reason}
        removed = [path for path in reasons if path not in kept]
        self._out.close(removed, kept)
        result = Export(
            folder=self._folder,
            files=tuple(sorted(self._out.written)),
            removed=tuple(removed),
            kept=kept,
            left_out=tuple(self._left_out),
            failures=tuple(self._failures),
            warnings=tuple(self._warnings),
            gaps=tuple(filter(self._selection.touches, self._objects.gaps)),
        )
        result._secrets = frozenset(self._secrets)
        return result

    def _write(self, entry: Entry, body: bytes) -> None:
        key = entry.key
        exported = self._engine.for_export(key, checked_manifest(entry, body))
        if isinstance(exported, Rejection):
            if exported.action == "fail":
                self._fail(entry, exported.reason)
            else:
                self._leave_out(entry, exported.reason, keep_because="")
            return
        manifest, warnings = exported
        if is_secret(key) and not self._show_secrets:
            self._secrets.add(key)
            reason = "it is a Secret; --show-secrets exports it"
            self._leave_out(entry, reason, keep_because="only --show-secrets brings it up to date")
            return
        # A file without its passwords could not be applied.
        has_password = not is_secret(key) and bool(secrets_in(manifest))
        self._out.write(_path(entry), to_yaml(manifest), private=is_secret(key) or has_password)
        if has_password and not self._show_secrets:
            warnings = [*warnings, "its file seems to hold a password, so keep that out of Git"]
        self._warnings += [Problem(**identify(key), reason=warning) for warning in warnings]

    def _leave_out(self, entry: Entry, reason: str, keep_because: str) -> None:
        self._left_out.append(Problem(**identify(entry.key), reason=reason))
        self._keep_because[_path(entry)] = keep_because

    def _fail(self, entry: Entry, reason: str) -> None:
        self._failures.append(Problem(**identify(entry.key), reason=reason))
        self._keep_because[_path(entry)] = "its object could not be exported"

    def _lose(self, entries: list[Entry], error: DamagedError) -> None:
        self.damage = self.damage or error
        for entry in entries:
            self._fail(entry, str(error))

    def _why_kept(self, path: str, content: bytes) -> str:
        if path in self._keep_because:
            return self._keep_because[path]
        return why_kept(path, content, self._objects, self._selection, self._is_safety_backup)


def _path(entry: Entry) -> str:
    return path_for(entry.key, entry.type.id)
