"""Reading the decoding server at the revision that holds the snapshot's objects."""

import re
from collections.abc import Mapping
from typing import Any

from kbackup._base.retry import Budget
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._cluster.transport import Answer, Transport
from kbackup._kube.identity import ResourceType

# A large type can take the server much longer than a cluster's would, since it has no cache.
_TIMEOUT_SECONDS = 300


class PastClient(Client):
    """Reads every object at one revision, so that nothing that the server wrote later shows."""

    def __init__(self, present: Client, revision: int) -> None:
        super().__init__(_PastTransport(present.transport, str(revision)))

    def get_raw(self, type: ResourceType, namespace: str, name: str) -> bytes | None:
        # A GET cannot be pinned, but a list of one name can.
        listed = pages(self.transport, type, namespace, query=only(name))
        return next((body for page in listed for _, body in page.objects), None)


def only(name: str) -> dict[str, str]:
    return {"fieldSelector": "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)}


class _PastTransport(Transport):
    """Pins every list, even one that asks for the present."""

    def __init__(self, present: Transport, revision: str) -> None:
        super().__init__(present.connection, present.concurrency, None, _TIMEOUT_SECONDS)
        self._pin = {"resourceVersion": revision, "resourceVersionMatch": "Exact"}

    def request(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, **options: Any
    ) -> Answer:
        if query and not query.get("continue"):
            query = {**query, **self._pin}
        return super().request(method, path, query, **options)

    def _budget_for(self, method: str, error: Exception) -> Budget | None:
        # An object that cannot be decoded stays so.
        is_final = isinstance(error, ApiError) and error.status == 500
        return None if is_final else super()._budget_for(method, error)
