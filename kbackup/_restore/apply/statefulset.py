"""Letting a re-created StatefulSet take over running Pods without restarting them."""

import re
from functools import reduce
from typing import Any

from kbackup._base.text import counted
from kbackup._base.threads import poll
from kbackup._kube.controllers import partition_of
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, controller_of, dig, drop
from kbackup._kube.patches import merged
from kbackup._kube.types.constants import PODS, REVISIONS
from kbackup._restore.apply.owners import unless_deleted
from kbackup._restore.apply.writer import Writer
from kbackup._rules.context import RejectedError
from kbackup._rules.engine import Prepared

_HASH = "controller-revision-hash"
_HOLD = {"type": "OnDelete"}


def await_first_revision(writer: Writer, type: ResourceType, key: Key) -> None:
    """Wait until the controller has taken a new set's template for its current revision."""
    if not poll(lambda: dig(writer.read(type, key), "status", "currentRevision"), writer.timeout):
        raise RejectedError(
            "fail",
            "its controller has not seen it yet, so it still has the older template of the Pods "
            "that its partition holds; restore again to finish it",
        )


class StatefulPods:
    """The Pods of one StatefulSet that is being replaced."""

    def __init__(self, writer: Writer, type: ResourceType, prepared: Prepared) -> None:
        saved = reduce(merged, prepared.effects.patches_afterwards, prepared.body)
        self._writer, self._client, self._type = writer, writer.client, type
        self._name, self._namespace = saved["metadata"]["name"], saved["metadata"]["namespace"]
        self._labels = dig(saved, "spec", "template", "metadata", "labels") or {}
        self._strategy = saved["spec"].get("updateStrategy") or {"type": "RollingUpdate"}
        self._older_labels = dig(prepared.first_spec, "template", "metadata", "labels") or {}
        first = dig(saved, "spec", "ordinals", "start") or 0
        self._held = range(first, first + partition_of(saved) if prepared.first_spec else first)
        """The ordinals of the Pods that the partition holds at an older template."""

    def hold_orphans(self, body: Manifest) -> bool:
        """Label orphaned Pods and revisions to match, and keep the new set from restarting them."""
        orphans = [pod for pod in self._pods() if not controller_of(pod)]
        if not orphans:
            return False
        for pod in orphans:
            self._label(PODS, pod, self._labels_for(pod))
        for revision in self._named(REVISIONS, "[a-z0-9]{1,10}"):
            if not controller_of(revision):
                self._label(REVISIONS, revision, self._labels)
        body["spec"]["updateStrategy"] = dict(_HOLD)
        return True

    def is_held(self, live: Manifest) -> bool:
        return self._strategy != _HOLD and dig(live, "spec", "updateStrategy") == _HOLD

    def release(self, live: Manifest) -> tuple[Manifest, str, str]:
        """Give the set its saved strategy back, if its Pods differ only in labels.

        Returns the set, a note, and what is left to do.
        """
        pods = self._pods()
        kept = f"{counted(len(pods), 'Pod')} kept running"
        revision = poll(self._update_revision, self._writer.timeout)
        older = self._status("currentRevision") if self._held else None
        wanted = [(pod, older if self._is_older(pod) else revision) for pod in pods]
        stale = [(pod, to) for pod, to in wanted if dig(pod, "metadata", "labels", _HASH) != to]
        removed = [self._labels_to_remove(pod, to) for pod, to in stale]
        if revision and None not in removed:
            for (pod, to), names in zip(stale, removed, strict=True):
                labels = {**dict.fromkeys(names or ()), _HASH: to}
                self._label(PODS, pod, labels)
            # Until the controller has seen the new labels, it would take the Pods for outdated.
            if poll(self._sees_every_pod_current, self._writer.timeout):
                patch = {"spec": {"updateStrategy": self._strategy}}
                return (
                    self._writer.patch_live(self._type, live, patch),
                    f"{kept}, relabelled to match",
                    "",
                )
        if self._strategy == _HOLD:
            return live, kept, ""
        problem = (
            "its Pods do not run the saved template, so it is left with updateStrategy OnDelete. "
            "Delete them one by one, or restore again with --existing update to roll them"
        )
        return live, kept, problem

    def _label(self, type: ResourceType, live: Manifest, labels: Manifest) -> None:
        with unless_deleted():
            self._writer.patch_live(type, live, {"metadata": {"labels": labels}})

    def _sees_every_pod_current(self) -> bool:
        replicas, pods = self._status("replicas"), self._pods()
        current = (self._status("updatedReplicas") or 0) + sum(map(self._is_older, pods))
        return bool(replicas == current and replicas >= len(pods))

    def _update_revision(self) -> str | None:
        """Return the revision of the set's template, once the controller has seen that template."""
        live = self._client.get(self._type, self._namespace, self._name)
        is_seen = dig(live, "status", "observedGeneration") == dig(live, "metadata", "generation")
        return dig(live, "status", "updateRevision") if is_seen else None

    def _is_older(self, pod: Manifest) -> bool:
        return int(pod["metadata"]["name"].rpartition("-")[2]) in self._held

    def _labels_for(self, pod: Manifest) -> Manifest:
        return self._older_labels if self._is_older(pod) else self._labels

    def _labels_to_remove(self, pod: Manifest, current: str | None) -> list[str] | None:
        """Return the Pod's labels that the saved template lacks.

        Return None if more than the labels differ.
        """
        templates = [
            self._template_of(name) for name in (dig(pod, "metadata", "labels", _HASH), current)
        ]
        old_labels, _ = [drop(template, "metadata", "labels") or {} for template in templates]
        if templates[0] is None or templates[0] != templates[1]:
            return None
        return [name for name in old_labels if name not in self._labels_for(pod)]

    def _template_of(self, revision: str | None) -> Manifest | None:
        found = self._client.get(REVISIONS, self._namespace, revision) if revision else None
        template: Manifest | None = dig(found, "data", "spec", "template")
        return template

    def _status(self, field: str) -> Any:
        return dig(self._client.get(self._type, self._namespace, self._name), "status", field)

    def _pods(self) -> list[Manifest]:
        pods = self._named(PODS, "[0-9]+")
        return [
            pod
            for pod in pods
            if dig(pod, "metadata", "labels", "statefulset.kubernetes.io/pod-name")
        ]

    def _named(self, type: ResourceType, suffix: str) -> list[Manifest]:
        pattern = re.compile(f"{re.escape(self._name)}-{suffix}")
        found = self._client.all(type, self._namespace)
        return [each for each in found if pattern.fullmatch(each["metadata"]["name"])]
