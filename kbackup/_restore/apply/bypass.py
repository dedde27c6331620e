"""Relaxing the target's webhooks for the time of a run, and putting them back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from kbackup._base.errors import ClusterError, Error
from kbackup._base.threads import despite_cancellation, finishes_within, poll
from kbackup._cluster.client import Client
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest
from kbackup._model.relaxed_webhooks import BYPASSED, close, relax
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.apply.backends import pods_of, why_not_ready
from kbackup._restore.apply.webhooks import edit_configuration
from kbackup._restore.apply.writer import Writer
from kbackup._restore.backend_types import BackendPlan

# How long putting one back may take after a stop. The cluster may be what hangs.
_PUT_BACK_SECONDS = 10


class Bypass:
    """Changes the live configurations. Their marks are its record, so an undo leaves them out."""

    def __init__(
        self, plan: BackendPlan, client: Client, catalog: Catalog, options: RestoreOptions
    ) -> None:
        self._plan, self._catalog, self._options = plan, catalog, options
        self._writer = Writer(client, options.timeout.total_seconds())
        self.still_open: dict[Key, str] = {}
        """The configurations that could not be put back, each with the cause."""

    @contextmanager
    def during(self, has_writes: bool) -> Iterator[None]:
        wanted = self._plan.bypassed if has_writes else frozenset()
        self._put_back(self._plan.left_bypassed - wanted)
        try:
            for key in wanted:
                try:
                    self._edit(key, partial(relax, mark=BYPASSED))
                except ClusterError as error:
                    raise Error(f"{key} could not be bypassed: {error}") from error
            yield
            self._await_backends(wanted)
        finally:
            self._put_back(wanted)

    def _await_backends(self, keys: Iterable[Key]) -> None:
        """Wait for the backends that this run starts, whose Pods a closed webhook may refuse."""
        started = [b for key in keys for b in self._plan.backends.get(key, ()) if b.is_started]
        client = self._writer.client
        if self._options.paused:
            return
        if self._plan.has_nodes:
            poll(lambda: not why_not_ready(client, started), self._options._long_timeout)
        else:
            poll(lambda: all(pods_of(client, b) != [] for b in started), self._writer.timeout)

    def _put_back(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.still_open[key] = "the cluster did not answer"
            edit = partial(self._edit, key, partial(close, mark=BYPASSED))
            try:
                with despite_cancellation():
                    if finishes_within(edit, _PUT_BACK_SECONDS):
                        del self.still_open[key]
            except ClusterError as error:
                self.still_open[key] = str(error)

    def _edit(self, key: Key, edit: Callable[[Manifest], None]) -> None:
        if type := self._catalog.by_kind(key.group, key.kind):
            edit_configuration(self._writer, type, key, edit)
