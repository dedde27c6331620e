"""Telling which objects belong to a cluster itself, and not to its applications."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from kbackup._base.errors import DamagedError
from kbackup._kube import addons
from kbackup._kube.addons import ADDON_MANAGER_LABEL, ADDON_WORKLOADS, SYSTEM
from kbackup._kube.backends import backends_of, selects_pods_of
from kbackup._kube.controllers import is_default_account
from kbackup._kube.grants import Subject, subjects
from kbackup._kube.identity import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CRD,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    Key,
)
from kbackup._kube.manifests import Manifest, dig, each, encode, key_of, kind_of, release_of
from kbackup._kube.references import references
from kbackup._rules.lookups import Lookup

_HOLD_DATA = ("PersistentVolume", "PersistentVolumeClaim")
_BINDINGS = (CLUSTER_ROLE_BINDING, ROLE_BINDING)


class Infrastructure:
    """Judges the objects of one backup, or of one cluster.

    It starts from the add-ons that it recognises, and adds what serves only them. `marked` returns
    what a rule pack says of an object.
    """

    def __init__(self, lookup: Lookup, marked: Callable[[Manifest], str]) -> None:
        self._lookup, self._marked = lookup, marked

    def what_is(self, manifest: Manifest) -> str:
        """Return what an object is to the cluster, as in "a part of its DNS", or ""."""
        key = key_of(manifest)
        if what := addons.namespace_is(key.namespace):
            return what
        if key.namespace and key.namespace not in self._homes:
            return addons.generated_by(key, manifest)
        if key.qualified_kind in _HOLD_DATA or self._is_applications(key, manifest):
            return ""
        return (
            self._recognised(key, manifest)
            or self._parts.get(key, "")
            or self._releases.get(release_of(manifest), "")
            or _of_all(map(self._at, self._served_by(key, manifest)))
            or self._as_grant(key, manifest)
            or self._as_driver(key)
        )

    def _recognised(self, key: Key, manifest: Manifest) -> str:
        if key.namespace not in ("", SYSTEM):
            is_network = key.kind == "DaemonSet" and addons.installs_network(manifest)
            return addons.NETWORK if is_network else ""
        may_be_users = key.qualified_kind == NAMESPACE or key.name in addons.USERS_OWN
        is_managed = not may_be_users and dig(manifest, "metadata", "labels", ADDON_MANAGER_LABEL)
        return addons.known_as(key, manifest) or (
            addons.PROVIDER if is_managed and self._has_addon_manager else ""
        )

    def _is_applications(self, key: Key, manifest: Manifest) -> bool:
        """Return whether an object serves an application, whatever its name and labels say."""
        home = release_of(manifest).partition("/")[0]
        if home and not self._is_home(home):
            return key.qualified_kind != NAMESPACE
        if key.qualified_kind == CLUSTER_ROLE:
            bindings = self._bindings_to(key)
            return any(self._is_applications(key_of(each), each) for each in bindings)
        homes = (each.home for each in subjects(manifest) if key.qualified_kind in _BINDINGS)
        return any(home and not self._is_home(home) for home in homes)

    def _is_home(self, namespace: str) -> bool:
        return namespace in self._homes or bool(self._at(Key.of(NAMESPACE, namespace)))

    def _served_by(self, key: Key, manifest: Manifest) -> list[Key]:
        """Return the objects without which this one means nothing."""
        if key.qualified_kind != CRD and (services := backends_of(manifest)):
            return services
        if key.kind == "HorizontalPodAutoscaler":
            scaled = each(manifest, "spec", "scaleTargetRef")
            return [Key.of(kind_of(e), e.get("name", ""), key.namespace) for e in scaled]
        annotations = manifest["metadata"].get("annotations") or {}
        if account := key.kind == "Secret" and annotations.get(
            "kubernetes.io/service-account.name"
        ):
            return [Key.of("ServiceAccount", account, key.namespace)]
        return []

    def _at(self, key: Key) -> str:
        """Judge the object with this key. For one that is missing, only its name can tell."""
        if key.qualified_kind == NAMESPACE:
            manifest = self._get(key)
            return addons.namespace_is(key.name) or (manifest and self._marked(manifest)) or ""
        if manifest := self._get(key):
            return self._marked(manifest) or self.what_is(manifest)
        by_name = addons.named_as(key.name) if key.namespace == SYSTEM else ""
        return by_name or addons.namespace_is(key.namespace)

    def _as_grant(self, key: Key, manifest: Manifest) -> str:
        """Judge a binding by whom it names, and a role by the bindings that share its name."""
        if key.qualified_kind in _BINDINGS:
            return _of_all(map(self._as_subject, subjects(manifest)))
        if key.qualified_kind not in (ROLE, CLUSTER_ROLE):
            return ""
        bindings = self._bindings_to(key)
        # A role with a name of its own may be bound in any namespace too.
        if not any(each["metadata"]["name"].startswith(key.name) for each in bindings):
            return ""
        return _of_all(map(self.what_is, bindings))

    def _as_subject(self, subject: Subject) -> str:
        if subject.name.startswith(("system:bootstrappers", "eks:")):
            return addons.PROVIDER
        return self._at(subject.grantee) if subject.grantee else ""

    def _as_driver(self, key: Key) -> str:
        """Judge a CSIDriver by the add-on whose Pods register it."""
        if key.qualified_kind != "CSIDriver.storage.k8s.io":
            return ""
        serving = (what for what, each in self._addons if key.name.encode() in encode(each))
        return next(serving, "")

    def _bindings_to(self, role: Key) -> list[Manifest]:
        return self._bindings.get(role, [])

    @cached_property
    def _bindings(self) -> dict[Key, list[Manifest]]:
        found: dict[Key, list[Manifest]] = {}
        in_homes = (each for home in self._homes for each in self._all(ROLE_BINDING, home))
        for binding in (*self._all(CLUSTER_ROLE_BINDING, ""), *in_homes):
            for reference in references(kind_of(binding), binding):
                found.setdefault(reference.target, []).append(binding)
        return found

    @cached_property
    def _homes(self) -> set[str]:
        """The namespaces that may hold both add-ons and applications."""
        networks = filter(addons.installs_network, self._all("DaemonSet.apps", "*"))
        return {SYSTEM, *(each["metadata"]["namespace"] for each in networks)}

    @cached_property
    def _has_addon_manager(self) -> bool:
        """Whether the add-on manager's label means anything here. Many manifests copy it."""
        dns = self._get(Key.of("Service", "kube-dns", SYSTEM))
        return dns is None or ADDON_MANAGER_LABEL in (dns["metadata"].get("labels") or {})

    @cached_property
    def _workloads(self) -> list[tuple[str, Manifest]]:
        """The workloads in the add-ons' namespaces, each with what it is recognised as."""
        kinds = (*ADDON_WORKLOADS, "CronJob.batch")
        found = (e for home in self._homes for kind in kinds for e in self._all(kind, home))
        return [(self._recognised(key_of(each), each), each) for each in found]

    @cached_property
    def _releases(self) -> dict[str, str]:
        """The Helm releases that install an add-on."""
        releases = {release_of(each): what for what, each in self._workloads if what}
        for chart in self._all("HelmChart.helm.cattle.io", SYSTEM):
            if what := self._recognised(key_of(chart), chart):
                releases[f"{SYSTEM}/{chart['metadata']['name']}"] = what
        return {name: what for name, what in releases.items() if name}

    @cached_property
    def _addons(self) -> list[tuple[str, Manifest]]:
        judged = ((what or self._releases.get(release_of(w), ""), w) for what, w in self._workloads)
        return [(what, workload) for what, workload in judged if what]

    @cached_property
    def _parts(self) -> dict[Key, str]:
        """The objects that add-ons use, and no application does."""
        parts = {key: what for what, workload in self._addons for key in self._used_by(workload)}
        own = {key_of(workload) for _, workload in self._addons}
        others = (workload for _, workload in self._workloads if key_of(workload) not in own)
        for key in (key for workload in others for key in self._used_by(workload)):
            parts.pop(key, None)
        return parts

    def _used_by(self, workload: Manifest) -> Iterator[Key]:
        for reference in references(kind_of(workload), workload):
            if reference.target.namespace and not is_default_account(reference.target):
                yield reference.target
        for kind in ("Service", "PodDisruptionBudget.policy"):
            around = self._all(kind, workload["metadata"]["namespace"])
            yield from (key_of(each) for each in around if selects_pods_of(each, workload))

    def _get(self, key: Key) -> Manifest | None:
        try:
            return self._lookup.get(key)
        except DamagedError:  # If the restore selects it, the plan reports the damage.
            return None

    def _all(self, kind: str, namespace: str) -> list[Manifest]:
        try:
            return self._lookup.all(kind, namespace)
        except DamagedError:
            return []


def _of_all(judgements: Iterable[str]) -> str:
    """Return the first judgement, if every one is of infrastructure."""
    found = list(judgements)
    return found[0] if found and all(found) else ""
