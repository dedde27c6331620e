"""The writer of a server-side dry run."""

import uuid
from collections.abc import Collection

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.backends import dead_webhook_in
from kbackup._kube.identity import CRD, NAMESPACE, Key, ResourceType
from kbackup._kube.manifests import Manifest, clone
from kbackup._restore.apply.replace import is_held_by_the_old_one
from kbackup._restore.apply.writer import Writer, WriteRequest, Written
from kbackup._restore.types import RestorePlan


class DryRunWriter(Writer):
    """Asks the server about each write, and changes nothing.

    The server cannot know of an object that was only said to be created or deleted. This writer
    answers for such an object itself, and lists the writes that it could therefore not ask about.
    """

    takes_effect = False

    def __init__(self, client: Client, plan: RestorePlan, bypassed: Collection[str] = ()) -> None:
        super().__init__(client, timeout=0)
        self.unchecked: dict[Key, str] = {}
        self._plan, self._bypassed = plan, bypassed
        self._created: dict[Key, str] = {}
        """The UID of each object that the dry run pretends to have created."""
        self._deleted: set[Key] = set()

    def read(self, type: ResourceType, key: Key) -> Manifest | None:
        if key in self._created:
            return self._as_if_created(type, key)
        return None if key in self._deleted else super().read(type, key)

    def await_deletion(self, type: ResourceType, key: Key) -> None:
        self._deleted.add(key)

    def send(self, request: WriteRequest, unpatched: object = None) -> Written:
        key = request.key
        if key in self._created:
            return Written(self._as_if_created(request.type, key), [])
        answer = self._ask(request)
        if request.verb != "create":
            return answer or Written(self.read(request.type, key) or {}, [], is_real=False)
        assert isinstance(request.body, dict)
        answer = answer or Written(clone(request.body), [])
        self._created[key] = str(uuid.uuid4())
        answer.manifest["metadata"] |= self._as_if_created(request.type, key)["metadata"]
        return answer

    def _ask(self, request: WriteRequest) -> Written | None:
        """Send the write as a dry run.

        Return None if the answer would depend on a write that was only simulated.
        """
        key = request.key
        decision = self._plan.by_key.get(key)
        if decision is None:
            return self.try_out(request)
        for other in filter(self._created.__contains__, self._plan.requires(decision)):
            if other.qualified_kind in (NAMESPACE, CRD) or decision.candidate.unserved:
                self.unchecked[key] = f"{other} does not exist yet"
                return None
        try:
            return self.try_out(request)
        except ApiError as error:
            if key in self._deleted and (error.status == 409 or is_held_by_the_old_one(error)):
                return None
            if (webhook := dead_webhook_in(error.message)) in self._bypassed:
                self.unchecked[key] = f"a dry run does not bypass the webhook {webhook}"
                return None
            blamed = [other for other in decision.relations.needs if other.name in error.message]
            if not error.is_permanent:
                blamed += [owner.key for owner in decision.relations.owners]
            for other in filter(self._created.__contains__, blamed):
                self.unchecked[key] = f"{other} does not exist yet"
                return None
            raise

    def _as_if_created(self, type: ResourceType, key: Key) -> Manifest:
        metadata = {"name": key.name, "uid": self._created[key], "resourceVersion": "0"}
        if key.namespace:
            metadata["namespace"] = key.namespace
        return {"apiVersion": type.api_version, "kind": type.kind, "metadata": metadata}
