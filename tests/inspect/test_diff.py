import json

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, uid
from tests.support.kube import eventually
from tests.support.offline import GAP, written


def changes(diff):
    return {f"{each.change} {each.kind}/{each.name}" for each in diff.items}


def change_image(kube, ns, name, image):
    kube.patch("Deployment", ns, name, {"spec": {"template": {"spec": make.pod_spec(image)}}})


def test_diff_finds_what_people_changed_and_leads_to_a_plan(source, ns, save, cli):
    source.create(
        ns,
        make.deployment("nginx", replicas=1),
        make.deployment("httpd", replicas=1),
        make.deployment("api"),
        make.service("nginx"),
    )
    eventually(lambda: len(source.list("Pod", ns)) == 2)
    backup, history = save(), source.names("ReplicaSet", ns)
    source.run_pods(ns, 2)
    assert not kbackup.diff(backup, source.cluster)
    assert cli("diff", backup.name, "--exit-code", on=source).status == 0

    httpd = source.get("Deployment", ns, "httpd")
    source.delete("Deployment", ns, "nginx", propagationPolicy="Foreground")
    change_image(source, ns, "api", "app:2")
    source.create(ns, make.config_map("new"))
    source.create("default", make.config_map(ns))
    diff = kbackup.diff(backup, source.cluster)
    assert changes(diff) == {
        "removed Deployment/nginx",
        "changed Deployment/api",
        "added ConfigMap/new",
    }
    ran = cli(
        "diff", backup.name, "-k", "deploy", "--name", "api", "--exit-code", "-o", "json", on=source
    )
    field = {
        "path": "spec.template.spec.containers[name=app].image",
        "before": "app:1",
        "after": "app:2",
    }
    assert (ran.status, ran.json["items"][0]["fields"]) == (1, [field])
    assert changes(kbackup.diff(backup, save())) == changes(diff)
    assert "added Deployment/nginx" in changes(kbackup.diff(source.cluster, backup))

    plan = diff.plan()
    assert item(plan, "Deployment", "api").fields[0].after == "app:1"
    report = plan.narrow(kinds="deploy,rs", names="nginx*").apply()
    assert actions(report, "create") == {"Deployment/nginx", f"ReplicaSet/{history[2]}"}
    assert changes(kbackup.diff(backup, source.cluster)) == {
        "changed Deployment/api",
        "added ConfigMap/new",
    }
    assert uid(source.get("Deployment", ns, "httpd")) == uid(httpd)
    diff.plan().apply()
    assert changes(kbackup.diff(backup, source.cluster)) == {"added ConfigMap/new"}


def test_leaving_the_selector_is_a_change_not_a_removal(source, ns, save):
    source.create(ns, make.config_map("in", labels={"app": "web"}), make.config_map("out"))
    backup = save(selector="app=web")
    source.patch("ConfigMap", ns, "in", {"metadata": {"labels": {"app": "other"}}})
    assert changes(kbackup.diff(backup, source.cluster)) == {"changed ConfigMap/in"}


def test_a_namespace_and_a_type_that_are_gone(source, target, ns, save):
    source.define(make.definition("Thing", f"{ns}.example.com"))
    source.create(ns, make.any(f"{ns}.example.com/v1", "Thing", "t"))
    assert changes(kbackup.diff(save(), target.cluster)) == {
        f"removed Namespace/{ns}",
        "removed Thing/t",
    }
    assert changes(kbackup.diff(source.cluster, target.cluster, namespaces=ns)) == {
        "removed Thing/t"
    }


def test_what_lies_in_a_gap_is_unknown(source, ns, save, tmp_path, store):
    source.create(ns, make.any("v1", "PodTemplate", "p", template={"spec": make.pod_spec()}))
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    with pytest.raises(kbackup.PartialError) as caught:
        kbackup.diff(save(), tenant)
    assert (caught.value.result.items, [each.name for each in caught.value.result.unknown]) == (
        (),
        ["p"],
    )
    assert kbackup.diff(save(cluster=tenant, skip_forbidden=True), tenant).complete

    secret = make.secret("s", meta={"namespace": "a"})
    diff = kbackup.diff(
        written(store, "blind", gaps=(GAP,)), written(store, "sighted", secret), allow_partial=True
    )
    assert (changes(diff), len(diff.unknown)) == ({"removed ConfigMap/c"}, 1)


def test_secret_values_are_hidden_everywhere(source, ns, save, cli):
    def apply(password):
        manifest = make.any("v1", "Secret", "db", stringData={"password": password})
        source.run("kubectl", "-n", ns, "apply", "-f", "-", input=json.dumps(manifest))

    apply("first-password")
    backup = save()
    apply("second-password")
    save()
    diff = kbackup.diff(backup, source.cluster)
    results = [
        diff,
        diff.plan(),
        kbackup.history(backup.store, "secret/db"),
        backup,
        diff.plan().apply(dry_run="server"),
    ]
    shown = "".join(
        f"{r}{r!r}{r._repr_html_()}{r.model_dump_json()}{r.to_dataframe().to_csv()}"
        for r in results
    )
    ran = cli("diff", backup.name, "-v", on=source)
    assert "last-applied-configuration" in ran.out
    for value in ("first-password", "second-password"):
        assert not [form for form in (value, make.b64(value)) if form in shown + ran.out + ran.err]
    assert make.b64("second-password") in cli("diff", backup.name, "--show-secrets", on=source).out
