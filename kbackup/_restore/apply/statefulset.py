"""Letting a re-created StatefulSet take over running Pods without restarting them."""

import re
from typing import Any

from kbackup._base.text import counted
from kbackup._base.threads import poll
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, controller_of, dig, drop
from kbackup._kube.types.constants import PODS, REVISIONS
from kbackup._restore.apply.owners import unless_deleted
from kbackup._restore.apply.writer import Writer

_HASH = "controller-revision-hash"
_HOLD = {"type": "OnDelete"}


class StatefulPods:
    """The Pods of one StatefulSet that is being replaced."""

    def __init__(self, writer: Writer, type: ResourceType, saved: Manifest) -> None:
        self._writer, self._client, self._type = writer, writer.client, type
        self._name, self._namespace = saved["metadata"]["name"], saved["metadata"]["namespace"]
        self._labels = dig(saved, "spec", "template", "metadata", "labels") or {}
        self._strategy = saved["spec"].get("updateStrategy") or {"type": "RollingUpdate"}

    def hold_orphans(self, body: Manifest) -> bool:
        """Label orphaned Pods and revisions to match, and keep the new set from restarting them."""
        orphans = [pod for pod in self._pods() if not controller_of(pod)]
        if not orphans:
            return False
        for pod in orphans:
            self._label(PODS, pod, self._labels)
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
        revision = poll(lambda: self._status("updateRevision"), self._writer.timeout)
        stale = [pod for pod in pods if dig(pod, "metadata", "labels", _HASH) != revision]
        removed = [self._labels_to_remove(pod, revision) for pod in stale]
        if revision and None not in removed:
            for pod, names in zip(stale, removed, strict=True):
                labels = {**dict.fromkeys(names or ()), _HASH: revision}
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
        replicas = self._status("replicas")
        return bool(
            replicas == (self._status("updatedReplicas") or 0) and replicas >= len(self._pods())
        )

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
        return [name for name in old_labels if name not in self._labels]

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
