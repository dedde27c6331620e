"""A default class applies to every namespace, so a restore must not make one in passing."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.kube import eventually

STORAGE = "storageclass.kubernetes.io/is-default-class"
BETA = "storageclass.beta.kubernetes.io/is-default-class"
INGRESS = "ingressclass.kubernetes.io/is-default-class"
KINDS = "storageclasses,ingressclasses,priorityclasses"


def classes(name, default=True, storage=STORAGE):
    mark = str(default).lower()
    return [
        make.any(
            "storage.k8s.io/v1",
            "StorageClass",
            name,
            annotations={storage: mark},
            provisioner="none",
        ),
        make.any(
            "networking.k8s.io/v1",
            "IngressClass",
            name,
            annotations={INGRESS: mark},
            spec={"controller": "example.com/ingress"},
        ),
        make.any("scheduling.k8s.io/v1", "PriorityClass", name, value=5, globalDefault=default),
    ]


def users(name, of=None):
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    ingress = {"ingressClassName": of, "defaultBackend": backend}
    return [
        make.claim(name, storageClassName=of),
        make.any("networking.k8s.io/v1", "Ingress", name, spec=ingress),
        make.pod(name, priorityClassName=of),
    ]


def defaults(kube, ns):
    """The classes that admission gives to objects that name none."""
    found = [
        kube.request("POST", kube.path(each["kind"], ns), each, dryRun="All")["spec"]
        for each in users("probe")
    ]
    fields = "storageClassName", "ingressClassName", "priorityClassName"
    return {spec.get(field) for spec, field in zip(found, fields, strict=True)}


@pytest.mark.parametrize(("storage", "own"), [(STORAGE, True), (BETA, False)])
def test_a_class_that_comes_along_is_not_the_default(source, target, ns, save, storage, own):
    saved = classes(ns, storage=storage)
    with source.having(*saved):
        eventually(lambda: defaults(source, ns) == {ns})
        source.create(ns, *users("app", of=ns))
        backup = save()
    with target.having(*classes(f"{ns}-own", default=own)):
        try:
            report = kbackup.restore(backup, cluster=target.cluster)
            assert target.get("Pod", ns, "app")["spec"]["priorityClassName"] == ns
            assert defaults(target, ns) == {f"{ns}-own" if own else None}
            for each in saved:
                assert "not as the default" in item(report, each["kind"], ns).warnings[0]
            again = kbackup.plan(backup, cluster=target.cluster, existing="update")
            assert {item(again, each["kind"], ns).action for each in saved} == {"unchanged"}
        finally:
            target.remove(*saved)


def test_a_class_that_is_asked_for_is_the_default_unless_another_is(source, target, ns, save):
    with source.having(*classes(ns)):
        backup = save(namespaces=None, kinds=KINDS, names=ns)
    target.new_namespace(ns)
    try:
        with target.having(*classes(f"{ns}-own")):
            for action in ("create", "unchanged"):
                report = kbackup.restore(backup, cluster=target.cluster, existing="update")
                assert {each.action for each in report.items} == {action}
                assert all(f"{ns}-own" in each.warnings[0] for each in report.items)
                assert defaults(target, ns) == {f"{ns}-own"}
        kbackup.restore(backup, cluster=target.cluster, existing="update")
        eventually(lambda: defaults(target, ns) == {ns})
        assert not kbackup.diff(backup, target.cluster)
    finally:
        target.remove(*classes(ns))


def test_a_change_of_the_default_is_rolled_back(source, ns, save):
    old, new = f"{ns}-a", f"{ns}-b"
    with source.having(*classes(old), *classes(new, default=False)):
        backup = save(namespaces=None, kinds=KINDS, names=f"{ns}-*")
        for each in (*classes(old, default=False), *classes(new)):
            source.patch(each["kind"], None, each["metadata"]["name"], each)
        alone = kbackup.plan(backup, cluster=source.cluster, existing="update", names=old)
        assert all(new in each.warnings[0] for each in alone.items)

        kbackup.restore(backup, cluster=source.cluster, existing="update")
        eventually(lambda: defaults(source, ns) == {old})
        assert not kbackup.diff(backup, source.cluster)
