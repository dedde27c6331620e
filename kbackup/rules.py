"""Rules: small functions that hold what is known about restoring one kind.

    @rule("Route.route.openshift.io")
    def release_generated_host(route: Manifest, restore: RestoreContext) -> None:
        if dig(route, "metadata", "annotations", "openshift.io/host.generated") == "true":
            drop(route, "spec", "host")
            restore.note("the router picks a new host")

A rule changes its manifest in place. It is called more than once for an object, so it must give
the same result each time, and do no I/O of its own. docs/project/plugins.md shows how to ship one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NoReturn, Protocol, runtime_checkable

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, controller_of, dig, drop, each
from kbackup._model.restore_options import RestoreOptions

__all__ = [
    "Key",
    "Manifest",
    "Phase",
    "Refusal",
    "RestoreContext",
    "RestoreOptions",
    "Rule",
    "controller_of",
    "dig",
    "drop",
    "each",
    "rule",
]

Stage = Literal["select", "rewrite", "clean"]
Side = Literal["saved", "live", "stored"]


class Refusal(str):
    """The API server's message for a write that it refused."""

    fields: tuple[str, ...] = ()
    """The fields that the server named as invalid, such as `spec.ports[0].nodePort`."""


class Phase(IntEnum):
    """The broad order of a restore. An object goes later if what it needs does."""

    DEFINITIONS = 10
    CONFIGURATION = 20
    FIXED_PORTS = 24
    ASSIGNED_PORTS = 27
    ASSIGNED_ADDRESSES = 30
    BARE_PODS = 40
    LIMITS = 50
    WORKLOADS = 60
    CUSTOM_RESOURCES = 70
    INJECTORS = 73
    INJECTED_WORKLOADS = 76
    ADMISSION = 80


class RestoreContext(Protocol):
    """What a rule can see and decide about one object.

    Kinds are written `Secret` or `Deployment.apps`. A namespace defaults to the object's own.
    """

    phase: Phase
    """When the object is created. A rule may set it."""

    @property
    def source(self) -> Key:
        """The object's identity in the backup."""

    @property
    def is_copy(self) -> bool:
        """Whether it is restored under another name, or into another namespace."""

    @property
    def is_another_cluster(self) -> bool:
        """Whether the target is known to be another cluster than the backup's.

        It is False in a diff, an export, an undo and a drill's sandbox.
        """

    @property
    def options(self) -> RestoreOptions: ...

    @property
    def existing(self) -> Manifest | None:
        """The object that has this one's name in the target. Do not change it."""

    @property
    def comparing(self) -> bool:
        """True when the result is compared, not written.

        The rule then runs on both the saved and the live object.
        """

    @property
    def is_created(self) -> bool:
        """True when the result is to be created in a cluster: it is not compared or exported."""

    @property
    def side(self) -> Side:
        """Which version the rule has: the "saved" one, or when comparing the "live" one.

        It is "stored" where nothing is restored, as for both versions in a diff.
        """

    @property
    def updates_existing(self) -> bool:
        """Whether the restore changes objects that exist, with `update` or `replace`."""

    @property
    def counterpart(self) -> Manifest | None:
        """When comparing, the other version of the object, before cleaning. Do not change it."""

    @property
    def is_asked_for(self) -> bool:
        """False if it is cluster-scoped, and comes along only because something needs it."""

    def selected(
        self, kind: str, name: str, namespace: str | None = None, *, for_itself: bool = False
    ) -> bool:
        """Whether the backup has an object, and the filters select it or let it come along.

        With `for_itself`, one that only comes along, and so is never changed, does not count.
        """

    def restores_namespace(self, saved: str) -> bool:
        """Whether the filters select a saved namespace, or anything in it."""

    def namespace(self, saved: str) -> str:
        """What a saved namespace is called in the target."""

    def name(self, kind: str, saved: str, namespace: str | None = None) -> str:
        """What a saved object is called in the target."""

    def subject(self, saved: str) -> str:
        """The same for a user or group, such as `system:serviceaccount:shop:web`."""

    def saved(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        """An object of the backup, by its saved name, whether selected or not."""

    def rewritten(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        """The same object after the mappings and transforms. Call it only in the clean stage.

        It is None too if the object is skipped, fails or is left to its controller.
        """

    def all_saved(self, kind: str, namespace: str | None = None) -> list[Manifest]: ...

    def live(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        """An object of the target at the time of planning, if it exists and may be read."""

    def all_live(self, kind: str, namespace: str | None = None) -> list[Manifest]:
        """The target's objects of a kind in a namespace, or in all of them for "*"."""

    def may_read(self, kind: str, name: str | None = None, namespace: str | None = None) -> bool:
        """Whether the caller may get this object of the target or, with no name, list the kind.

        If not, `live` and `all_live` find nothing, which does not mean that nothing is there.
        """

    def converted(self, manifest: Manifest) -> Manifest | None:
        """A manifest that this object holds, out of an API version that the target has removed.

        It is the same dict if there is nothing to convert, and None if its kind has no successor.
        A diff converts for today's Kubernetes, and an export converts nothing.
        """

    def note(self, effect: str) -> None:
        """Add to the reason that the plan gives."""

    def warn(self, warning: str) -> None: ...

    def skip(self, reason: str) -> NoReturn: ...

    def fail(self, reason: str) -> NoReturn: ...

    def leave_to_controller(self) -> None:
        """Restore it only along with its controller, and leave it out of diffs."""

    def leave_unowned(self) -> None:
        """Create it without its saved owners. A live object keeps the owners that it has."""

    def mark_infrastructure(self, reason: str) -> None:
        """Say, in the select stage, that it belongs to the cluster and not to an application.

        Another cluster gets it only on request, and `--prune` never deletes it.
        """

    def needs(
        self, kind: str, name: str, namespace: str | None = None, *, required: bool = False
    ) -> None:
        """Create it after another, named as in the target. If `required`, fail when that fails."""

    def follows(self, kind: str, name: str, namespace: str | None = None) -> None:
        """Write it after another, and fail when that fails, even where that one exists."""

    def use_uid_of(self, kind: str, name: str, *path: str) -> None:
        """Write it after another that the restore creates, with that one's new UID at `path`."""

    def provides(self, pattern: str) -> None:
        """Once it exists, the target comes to serve the types that match `resource.group`."""

    def fill_in(self) -> None:
        """The cluster makes a blank one; if that is what is there, give it the saved contents."""

    def keep_status(self, *, required: bool = False) -> None:
        """Write the status after the create. If `required`, skip it where that is forbidden."""

    def patch_first(self, kind: str, name: str, operations: list[Manifest]) -> None:
        """Apply a JSON Patch to another object just before the create or update."""

    def patch_afterwards(self, patch: Manifest) -> None:
        """Apply a merge patch once the object and its status are there."""

    def wait_until(self, condition: Callable[[Manifest], object], meaning: str) -> None:
        """Hold later waves back, briefly, until the created object meets the condition."""

    def on_refusal(self, fix: Callable[[Manifest, Refusal], str | None]) -> None:
        """Let `fix` change a refused manifest. If it returns a warning, the write is tried again.

        One that is given while comparing is for the update.
        """

    def never_replace(self, reason: str) -> None: ...


@runtime_checkable
class Rule(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kinds(self) -> tuple[str, ...]:
        """Such as `Secret` or `Deployment.apps`, or globs such as `*.kudo.dev` and `*`."""

    @property
    def stage(self) -> Stage:
        """When it runs, and what its changes mean.

        select: decides whether to skip. What it skips is left out of diffs too.
        rewrite: changes what the object should be, so an update brings the change about.
            It may give the object another name.
        clean: makes it fit to create. This never counts as a difference.
        """

    def __call__(self, manifest: Manifest, restore: RestoreContext, /) -> None: ...


@dataclass(frozen=True)
class _FunctionRule:
    name: str
    kinds: tuple[str, ...]
    stage: Stage
    function: Callable[[Manifest, RestoreContext], None]

    def __call__(self, manifest: Manifest, restore: RestoreContext, /) -> None:
        self.function(manifest, restore)


def rule(
    *kinds: str, stage: Stage = "clean"
) -> Callable[[Callable[[Manifest, RestoreContext], None]], Rule]:
    """Make a function into a Rule. Within a stage, rules run in the order of their definition."""
    if not kinds or not all(isinstance(kind, str) for kind in kinds):
        raise TypeError('Name the kinds, as in @rule("Secret", "Deployment.apps").')
    if stage not in ("select", "rewrite", "clean"):
        raise TypeError(f"The stage is select, rewrite or clean, not {stage!r}.")
    return lambda function: _FunctionRule(function.__name__, kinds, stage, function)
