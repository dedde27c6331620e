"""What the API server's error answers mean."""

import re

import msgspec

from kbackup._base.errors import ClusterError
from kbackup._base.wording import note_verbatim
from kbackup._kube.manifests import dig

_IMMUTABLE = re.compile(
    "immutable|may not change|cannot change|may not be changed|may not be updated"
    "|updates to statefulset spec"
)
_TRANSIENT = re.compile(
    "failed calling webhook|conversion webhook|error looking up service account"
    "|status unknown for quota|could not find the requested resource|404 page not found"
    "|not yet (?:ready|synced)|no PriorityClass with name|etcdserver: "
)


class UnreachableError(ClusterError):
    """No answer came. A write may have been carried out all the same."""


class ApiError(ClusterError):
    """The server answered, but not with what was asked for."""

    def __init__(self, status: int, body: bytes, retry_after: str | None = None) -> None:
        try:
            answer = msgspec.json.decode(body)
        except (msgspec.DecodeError, RecursionError):
            answer = None
        self.status = status
        self.retry_after = retry_after
        self.message: str = dig(answer, "message") or body[:300].decode(errors="replace").strip()
        note_verbatim(self.message)
        self.causes: list[dict[str, str]] = dig(answer, "details", "causes") or []
        self.continue_token: str = dig(answer, "metadata", "continue") or ""
        self.is_conflict = status == 409
        """True if another writer came first."""
        self.after_lost_answer = False
        """True if an earlier try of the same request may have been carried out."""
        super().__init__(f"{self.message or 'no explanation'} (HTTP {status})")

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(cause["field"] for cause in self.causes if cause.get("field")))

    @property
    def is_invalid(self) -> bool:
        """Whether validation refused some fields. Policies also answer 422, but name no field."""
        return self.status == 422 and bool(self.fields)

    @property
    def says_immutable(self) -> bool:
        """Whether the server calls a refused field immutable. Many kinds use other words for it."""
        return self.status == 422 and any(
            cause.get("field") and _IMMUTABLE.search(cause.get("message", ""))
            for cause in self.causes
        )

    @property
    def is_denial(self) -> bool:
        """Whether the server understood a write and refused it, as admission and RBAC do."""
        refused = self.status in (400, 403, 422) and not self.after_lost_answer
        return refused and not self.is_transient

    @property
    def may_have_committed(self) -> bool:
        """Whether a write may have been carried out, as when etcd times out after committing."""
        return self.after_lost_answer or self.status >= 500 or self.status in (200, 408)

    @property
    def is_compacted(self) -> bool:
        """Whether the revision is gone. For a list of one name, older servers answer with 500."""
        return self.status == 410 or "required revision has been compacted" in self.message

    @property
    def is_transient(self) -> bool:
        """Whether the error may go away with time alone."""
        return self.status in (429, 502, 503, 504) or bool(_TRANSIENT.search(self.message))

    @property
    def is_permanent(self) -> bool:
        """Whether the error would remain even after other objects are created."""
        return self.is_invalid or self.status in (401, 405, 413)


class UnreadableAnswerError(ApiError):
    """The server answered 200, with a body that cannot be decoded."""

    def __init__(self, message: str) -> None:
        super().__init__(200, message.encode())
        self.args = (message,)

    @property
    def is_transient(self) -> bool:
        return True
