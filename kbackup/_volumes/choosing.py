"""Choosing the claims whose data is saved, and naming every volume whose data is not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from kbackup._base.text import some_of
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest, controller_of, decode, dig, each, key_of
from kbackup._kube.types.constants import CLAIMS, PODS
from kbackup._model.results import Gap, data_gap
from kbackup._model.volumes import Method
from kbackup._volumes.users import (
    WORKLOAD_KINDS,
    Workload,
    is_active,
    pod_template,
    users_of,
    workload_for,
)

OPT_IN, OPT_OUT = (f"backup.velero.io/backup-volumes{end}" for end in ("", "-excludes"))

_NO_DATA = {"name", "configMap", "secret", "projected", "downwardAPI", "image", "gitRepo"}
_ENDS_WITH_POD = ("emptyDir", "ephemeral")
_MOST_NAMED = 50


class Choice:
    """Notes a backup's claims, Pods and workloads, and then decides namespace by namespace."""

    def __init__(self, method: Method, excluded: Sequence[str]) -> None:
        self._method, self._excluded = method, excluded
        self._claims: dict[str, dict[str, Manifest]] = defaultdict(dict)
        self._pods: dict[str, set[str]] = defaultdict(set)
        self._workloads: dict[str, list[Manifest]] = defaultdict(list)
        self._matched: set[str] = set()
        self._unsaved: dict[str, dict[str, None]] = defaultdict(dict)
        self._left_out: dict[str, dict[str, None]] = defaultdict(dict)
        self.gaps: list[Gap] = []

    def note(self, entry: Entry, body: bytes) -> None:
        if entry.type.id == CLAIMS.id:
            self._claims[entry.namespace][entry.name] = decode(body)
        elif entry.type.id == PODS.id:
            self._pods[entry.namespace].add(entry.name)
        elif entry.key.qualified_kind in WORKLOAD_KINDS and b'"volume' in body:
            self._workloads[entry.namespace].append(decode(body))

    @property
    def namespaces(self) -> set[str]:
        return {*self._claims, *self._pods, *self._workloads}

    def claim(self, key: Key) -> Manifest:
        return self._claims[key.namespace][key.name]

    def idle_workload(self, claim: Key) -> Workload:
        """Return the workload that would mount a claim which no Pod uses now."""
        found = (workload_for(claim.name, item) for item in self._workloads[claim.namespace])
        return next(filter(None, found), Workload())

    def choose(self, namespace: str, pods: list[Manifest]) -> list[Key]:
        """Return the claims to save, given the namespace's live Pods. Unbound ones hold no data."""
        active = [pod for pod in pods if is_active(pod)]
        own = {p["metadata"]["name"]: p for p in active if key_of(p).name in self._pods[namespace]}
        for workload in self._workloads[namespace]:
            if its := [pod for pod in active if _is_from(pod, workload)]:
                own |= {pod["metadata"]["name"]: pod for pod in its}
            else:
                self._name_unsaved(workload)
        for pod in own.values():
            self._name_unsaved(pod)
        keys = (Key.of(CLAIMS.kind, name, namespace) for name in sorted(self._claims[namespace]))
        return [key for key in keys if self._is_saved(key, active)]

    def warnings(self) -> list[str]:
        found = [
            f"In {namespace}, {what}: {some_of(sorted(names), _MOST_NAMED)}."
            for what, named in (
                ("the data of these volumes is NOT saved", self._unsaved),
                ("the data of these claims is left out on request", self._left_out),
            )
            for namespace, names in sorted(named.items())
        ]
        unused = (item for item in self._excluded if item not in self._matched)
        found += [f"--exclude-volume {pattern} matches no claim." for pattern in unused]
        if not any(self._claims.values()):
            found.append("No claim is selected, so no volume data is saved.")
        return found

    def _is_saved(self, key: Key, pods: list[Manifest]) -> bool:
        claim, wishes = self.claim(key), self._wishes(key, pods)
        if self._is_excluded(key):
            return False
        # With Velero, the annotation leaves a claim to snapshots. Every Pod must agree.
        if self._method == "files" and wishes == {OPT_OUT}:
            self._left_out[key.namespace][f"{key.name} ({OPT_OUT})"] = None
            return False
        if dig(controller_of(claim), "kind") == "Pod":
            self._unsaved[key.namespace][f"{key.name} (an ephemeral claim)"] = None
            return False
        if claim["metadata"].get("deletionTimestamp"):
            self._unsaved[key.namespace][f"{key.name} (a claim that is being deleted)"] = None
            self.gaps += [data_gap(key, "it is being deleted")] if OPT_IN in wishes else []
            return False
        return dig(claim, "status", "phase") in ("Bound", "Lost")

    def _wishes(self, claim: Key, pods: list[Manifest]) -> set[str]:
        """Return the opt-in and opt-out annotations that apply to a claim.

        They come from the Pods that use it, or else from the workloads that would.
        """
        users = users_of(claim.name, pods) or self._workloads[claim.namespace]
        found = ((item, workload_for(claim.name, item)) for item in users)
        return {_wish(item, user.volume) for item, user in found if user}

    def _is_excluded(self, claim: Key) -> bool:
        whole = f"{claim.namespace}/{claim.name}"
        matched = {p for p in self._excluded if fnmatchcase(whole, p if "/" in p else f"*/{p}")}
        self._matched |= matched
        if matched:
            self._left_out[claim.namespace][f"{claim.name} (--exclude-volume)"] = None
        return bool(matched)

    def _name_unsaved(self, user: Manifest) -> None:
        """Record the unsaved volumes that a Pod, or a workload with no Pods now, mounts."""
        key, spec = key_of(user), pod_template(user).get("spec")
        runs = key.kind == PODS.kind and dig(user, "status", "phase") == "Running"
        # The replicas of a workload are named once.
        owner = f"{stem}*" if (stem := user["metadata"].get("generateName")) else key.name
        for volume in each(spec, "volumes"):
            name, wish = volume["name"], _wish(user, volume["name"])
            kind = data_source_of(volume)
            if kind is None or wish == OPT_OUT or (kind in _ENDS_WITH_POD and not runs):
                continue
            is_asked = wish == OPT_IN and runs
            if kind == "persistentVolumeClaim":
                self._name_missed(
                    Key.of(CLAIMS.kind, volume[kind]["claimName"], key.namespace), is_asked
                )
            elif is_asked:
                reason = (
                    f"the volume {name} of the Pod {key.name}: {OPT_IN} asks for it, but its type "
                    f"is {kind}, and only a lasting claim can be saved"
                )
                self.gaps.append(
                    Gap(group="", resource=PODS.resource, namespace=key.namespace, reason=reason)
                )
            elif may_hold_data(kind, volume, spec):
                self._unsaved[key.namespace][f"{name} of {owner} ({kind})"] = None

    def _name_missed(self, claim: Key, is_asked: bool) -> None:
        if claim.name in self._claims[claim.namespace] or self._is_excluded(claim):
            return
        gap = data_gap(claim, f"{OPT_IN} asks for it, but the filters do not select the claim")
        if not is_asked:
            self._unsaved[claim.namespace][f"{claim.name} (a claim that is not selected)"] = None
        elif gap not in self.gaps:
            self.gaps.append(gap)


def _wish(user: Manifest, volume: str) -> str:
    """Return the annotation that names a volume, or "". Opting in wins, since it is safer."""
    annotations = dig(pod_template(user), "metadata", "annotations") or {}
    naming = (a for a in (OPT_IN, OPT_OUT) if volume in _words(annotations.get(a, "")))
    return next(naming, "")


def _words(text: str) -> Iterable[str]:
    return (word.strip() for word in text.split(","))


def _is_from(pod: Manifest, workload: Manifest) -> bool:
    labels = dig(pod_template(workload), "metadata", "labels") or {}
    is_alike = labels.items() <= (pod["metadata"].get("labels") or {}).items()
    # A Pod's name is made from its workload's, which may be cut short.
    stem = workload["metadata"]["name"][:40]
    return is_alike and bool(controller_of(pod)) and key_of(pod).name.startswith(stem)


def data_source_of(volume: Manifest) -> str | None:
    """Return a volume's type, or None if it only shows objects or an image."""
    return next((field for field in volume if field not in _NO_DATA), None)


def may_hold_data(kind: str, volume: Manifest, spec: Manifest | None) -> bool:
    """Return whether a volume may hold data that is worth saving.

    Memory, sockets, devices, and what a node or driver offers to read do not.
    """
    source = volume[kind] or {}
    if kind == "hostPath":
        containers = [*each(spec, "containers"), *each(spec, "initContainers")]
        mounts = (m for c in containers for m in each(c, "volumeMounts"))
        is_written = any(m["name"] == volume["name"] and not m.get("readOnly") for m in mounts)
        return is_written and source.get("type") not in ("Socket", "CharDevice")
    return not (source.get("medium") or (kind == "csi" and source.get("readOnly")))
