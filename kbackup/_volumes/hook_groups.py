"""Grouping claims with the Pods whose hooks run around them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, each, key_of
from kbackup._kube.types.constants import CLAIMS
from kbackup._volumes.hooks import PodHooks
from kbackup._volumes.users import claims_of, is_active


@dataclass
class HookGroup:
    """Claims, and the Pods whose hooks run around them. No Pod or claim is in two groups."""

    namespace: str
    claims: list[Key] = field(default_factory=list)
    hooks: list[PodHooks] = field(default_factory=list)

    def renew(self, live: Iterable[PodHooks]) -> None:
        """Take the hooks of the Pods that are there now."""
        names = {key_of(hooks.pod) for hooks in self.hooks}
        self.hooks = [
            hooks
            for hooks in live
            if key_of(hooks.pod) in names or not set(self.claims).isdisjoint(_claims_in(hooks.pod))
        ]

    def has_held(self, pods: Iterable[Manifest]) -> bool:
        """Return whether hooks kept all these Pods frozen.

        A restarted container loses its locks.
        """
        held = [_life_of(hooks.pod) for hooks in self.hooks if hooks.has_held]
        return all(_life_of(pod) in held for pod in pods)


def hooks_of(client: Client, pods: Iterable[Manifest]) -> list[PodHooks]:
    running = (pod for pod in pods if is_active(pod) and dig(pod, "status", "phase") == "Running")
    return [hooks for pod in running if (hooks := PodHooks(client, pod)).pre or hooks.post]


def grouped(claims: list[Key], found: list[PodHooks], selected: Collection[Key]) -> list[HookGroup]:
    """Group claims with the Pods whose hooks run around them.

    A Pod's hooks run if it uses one of the claims, or is itself `selected`.
    """
    group_of = {key: HookGroup(key.namespace, [key]) for key in claims}
    for hooks in found:
        pod = key_of(hooks.pod)
        parts = {id(g): g for g in filter(None, map(group_of.get, _claims_in(hooks.pod)))}.values()
        if parts or pod in selected:
            merged = HookGroup(
                pod.namespace,
                [key for group in parts for key in group.claims],
                [*(own for group in parts for own in group.hooks), hooks],
            )
            members = [*merged.claims, *(key_of(own.pod) for own in merged.hooks)]
            group_of |= dict.fromkeys(members, merged)
    return list({id(group): group for group in group_of.values()}.values())


def _claims_in(pod: Manifest) -> list[Key]:
    return [Key.of(CLAIMS.kind, name, key_of(pod).namespace) for name in claims_of(pod["spec"])]


def _life_of(pod: Manifest) -> tuple[str, int]:
    statuses = each(pod, "status", "containerStatuses")
    return pod["metadata"]["uid"], sum(status.get("restartCount", 0) for status in statuses)
