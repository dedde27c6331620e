"""What other tools collect from a cluster, in their layouts and with invented objects."""

import base64
import gzip
import io
import json

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import kbackup
from kbackup.stores import MemoryStore
from tests.support import make
from tests.support.archives import folder_of, tar_of
from tests.support.checks import actions, contents, owners, uid
from tests.support.kube import eventually

MASK = "***HIDDEN***"


def live(manifest, namespace="shop", revision=1):
    marks = {"uid": f"uid-{manifest['metadata']['name']}", "resourceVersion": str(revision)}
    marks |= {"namespace": namespace} if namespace else {}
    return manifest | {"metadata": manifest["metadata"] | marks}


def untyped(manifest):
    return {name: value for name, value in manifest.items() if name not in ("apiVersion", "kind")}


def listed(*items):
    head = {"kind": f"{items[0]['kind']}List", "apiVersion": items[0]["apiVersion"]}
    return head | {"metadata": {"resourceVersion": "9"}, "items": list(map(untyped, items))}


def load(content, **options):
    content = gzip.compress(tar_of(content)) if isinstance(content, dict) else content
    return kbackup.import_backup(io.BytesIO(content), MemoryStore(), **options)


def log(text):
    name = b"logs for container app of pod shop/web ====\n"
    return b"==== START %s%s==== END %s" % (name, text, name)


@pytest.mark.extended
def test_kubectls_cluster_info_dump_restores(source, target, ns, tmp_path):
    source.create(ns, make.deployment("web"), make.service("web"))
    eventually(lambda: source.list("ServiceAccount", ns))
    source.create(ns, make.pod("lone"))
    eventually(lambda: source.list("ReplicaSet", ns))
    dump = "kubectl", "cluster-info", "dump", "--namespaces", ns
    source.run(*dump, "--output-directory", tmp_path / "dump")
    printed = [source.run(*dump, "-o", form).encode() for form in ("json", "yaml")]
    assert b"==== START logs" in printed[0]
    in_folder = kbackup.import_backup(tmp_path / "dump", MemoryStore())
    for backup in (in_folder, *map(load, printed)):
        assert {"Deployment/web", "Service/web", "Pod/lone"} <= contents(backup)
    report = kbackup.restore(load(printed[0]), cluster=target.cluster, exclude_kinds="pods")
    assert {"Deployment/web", "Service/web"} <= actions(report, "create")
    assert [owners(each) for each in target.list("ReplicaSet", ns)] == [
        [uid(target.get("Deployment", ns, "web"))]
    ]


def test_what_a_container_logged_is_never_an_object():
    pods, services = (
        json.dumps(listed(live(m))).encode() + b"\n" for m in (make.pod("web"), make.service("web"))
    )
    printed = json.dumps(make.secret("logged")).encode()
    assert contents(load(pods + log(printed + b"\n\xff no end of line") + services)) == {
        "Pod/web",
        "Service/web",
    }
    from_powershell = (pods + log(printed)).decode().replace("\n", "\r\n").encode("utf-16")
    assert contents(load(from_powershell)) == {"Pod/web"}
    start, end = log(b"").splitlines(keepends=True)
    for logs in (log(end + printed + b"\n" + start), start + b"cut short"):
        with pytest.raises(kbackup.UsageError, match=r"line 2: .* exactly one end"):
            load(pods + logs)


def test_an_old_kubectl_tells_the_types_only_by_their_links():
    item = untyped(live(make.service("web")))
    item["metadata"]["selfLink"] = "/api/v1/namespaces/shop/services/web"
    lists = ({"metadata": {"resourceVersion": "1"}, "items": items} for items in ([], [item]))
    assert contents(load("\n".join(map(json.dumps, lists)).encode())) == {"Service/web"}


def must_gather():
    tls = {"certificate": "public", "termination": "edge"}
    files = {
        "version": "openshift/must-gather",
        "namespaces/shop/shop.yaml": live(make.any("v1", "Namespace", "shop"), None),
        "namespaces/shop/core/pods.yaml": listed(live(make.pod("web"), revision=9)),
        "namespaces/shop/pods/web/web.yaml": live(make.pod("web", {"new": "yes"}), revision=10),
        "namespaces/shop/pods/web/app/app/logs/current.log": "started",
        "namespaces/shop/core/secrets.yaml": listed(
            live(make.secret("db", "14 bytes long")),
            live(make.any("v1", "Secret", "trust", data={"ca.crt": make.b64("public")})),
        ),
        "namespaces/shop/route.openshift.io/routes.yaml": listed(
            live(make.any("route.openshift.io/v1", "Route", "own-key", spec={"tls": tls})),
            live(make.any("route.openshift.io/v1", "Route", "plain", spec={})),
        ),
        "cluster-scoped-resources/oauth.openshift.io/oauthclients/console.yaml": live(
            make.any("oauth.openshift.io/v1", "OAuthClient", "console", secret="43 bytes long"),
            None,
        ),
        "cluster-scoped-resources/core/componentstatuses/etcd.yaml": make.any(
            "v1", "ComponentStatus", "etcd"
        ),
        "etcd_info/member_list.json": {"members": []},
        "etcd_info/cut.yaml": "error: [timed out",
    }
    return {f"must-gather.local.1/image/{name}": value for name, value in files.items()}


def test_a_must_gather_is_imported_without_its_redacted_objects(tmp_path):
    with pytest.raises(kbackup.PartialError, match=r"lacks .* db, with values that were redacted"):
        load(must_gather())
    folder = folder_of(tmp_path, must_gather())
    backup = kbackup.import_backup(folder, MemoryStore(), allow_partial=True)
    assert contents(backup) == {"Namespace/shop", "Pod/web", "Secret/trust", "Route/plain"}
    assert {gap.resource for gap in backup.gaps} == {"secrets", "routes", "oauthclients"}
    assert backup.get("pod/web")["metadata"]["labels"] == {"new": "yes"}
    assert "Ignored 4 files" in str(backup.warnings)
    assert "1 object with no UID" in str(backup.warnings)
    assert load(must_gather(), kinds="pods").complete


def test_a_damaged_file_of_a_bundle_is_a_gap():
    files = must_gather() | {
        "namespaces/shop/apps/deployments.yaml": "apiVersion: apps/v1\nitems: ["
    }
    with pytest.raises(kbackup.PartialError, match=r"damaged file \(namespaces/shop/apps/deploy"):
        load(files, kinds=["pods", "deployments"])
    assert load(files, kinds="pods").complete


def test_a_support_bundle_never_passes_a_mask_off_as_a_value():
    service = live(make.service("web", clusterIP=MASK, clusterIPs=[MASK]))
    pod = live(make.pod("web")) | {"status": {"phase": "Succeeded", "podIP": MASK}}
    masked = live(make.config_map("masked", {"url": f"mysql://app:{MASK}@db"}))
    tokenised = live(make.config_map("tokenised", {"key": "***TOKEN_SECRET_A1B2C3***"}))
    ingress = make.any("x/v1", "Ingress", "web", spec={"backend": {"serviceName": "web"}})
    files = {
        "version.yaml": {"apiVersion": "troubleshoot.sh/v1beta2", "kind": "SupportBundle"},
        "analysis.json": [{"name": "nodes", "severity": "debug"}],
        "run-ping/run-ping.json": live(make.pod("collector")),
        "cluster-resources/groups.json": [{"name": "apps", "versions": []}],
        "cluster-resources/resources.json": [{"kind": "APIResourceList", "apiVersion": "v1"}],
        "cluster-resources/auth-cani-list/shop.json": [{"verbs": ["*"]}],
        "cluster-resources/namespaces.json": untyped(
            live(make.any("v1", "Namespace", "shop"), None)
        ),
        "cluster-resources/services/shop.json": listed(service),
        "cluster-resources/pods/shop.json": [untyped(pod)],
        "cluster-resources/ingress/shop.json": [untyped(live(ingress))],
        "cluster-resources/configmaps/shop.json": listed(masked, tokenised),
        "cluster-resources/custom-resources/things.a.io/shop.json": [
            live(make.any("a.io/v1", "Thing", "web")) | {"status": {"ip": MASK}}
        ],
        "cluster-resources/custom-resources/things.a.io/shop.yaml": f"- kind: Thing\n  ip: {MASK}",
        "cluster-resources/pvcs-errors.json": {"shop": "forbidden"},
        "cluster-resources/pods-errors.json": "",
    }
    backup = load({f"bundle/{name}": value for name, value in files.items()}, allow_partial=True)
    assert contents(backup) == {
        "Namespace/shop",
        "Service/web",
        "Pod/web",
        "Ingress/web",
        "Thing/web",
    }
    assert "***" not in json.dumps(list(backup.objects()))
    assert backup.get("pod/web")["status"] == {"phase": "Succeeded"}
    assert backup.get("ingress/web")["apiVersion"] == "networking.k8s.io/v1beta1"
    assert [(gap.resource, gap.namespace) for gap in backup.gaps] == [
        ("persistentvolumeclaims", None),
        ("configmaps", "shop"),
    ]
    assert "masked, tokenised" in backup.gaps[1].reason


def test_a_hand_written_manifest_may_hold_any_text():
    assert load(json.dumps(make.config_map("a", {"mask": MASK})).encode()).complete


def rancher(namespace, group):
    owner = {"apiVersion": f"{group}/v3", "kind": "Person", "name": namespace, "uid": "old"}
    meta = {"namespace": namespace, "ownerReferences": [owner]}
    definition = make.definition("Person", group, ["v3"], True, "Cluster", plural="people")
    definition["spec"]["conversion"] = {"strategy": "None"}
    definition["spec"]["names"] |= {"listKind": "PersonList", "singular": "person"}
    return {
        "filters/filters.json": make.any("resources.cattle.io/v1", "ResourceSet", "rancher"),
        f"customresourcedefinitions.apiextensions.k8s.io#v1/people.{group}.json": definition,
        f"people.{group}#v3/{namespace}.json": make.any(
            f"{group}/v3", "Person", namespace, status={"ready": True}
        ),
        f"secrets.#v1/{namespace}/db.json": make.secret("db", meta=meta, type="Opaque"),
    }


@pytest.mark.extended
def test_ranchers_backup_restores_with_its_owners(target, ns):
    backup = load(rancher(ns, f"{ns}.example.com"))
    kbackup.restore(backup, cluster=target.cluster)
    person = target.get(f"Person.{ns}.example.com", None, ns)
    assert owners(target.get("Secret", ns, "db")) == [uid(person)]
    assert not kbackup.diff(backup, target.cluster)


def test_ranchers_encrypted_objects_need_their_key(tmp_path):
    files, secret, nonce = rancher("shop", "a.io"), bytes(range(32)), bytes(12)
    del files["customresourcedefinitions.apiextensions.k8s.io#v1/people.a.io.json"]
    plain = json.dumps(files["secrets.#v1/shop/db.json"]).encode()
    sealed = b"k8s:enc:aesgcm:v1:one:" + nonce + AESGCM(secret).encrypt(nonce, plain, b"shop#db")
    files["secrets.#v1/shop/db.json"] = b'"%s"' % base64.b64encode(sealed)
    with pytest.raises(kbackup.PartialError, match="db, encrypted; pass encryption_config="):
        load(files)
    assert load(files, exclude_kinds="secrets").complete
    keys = [{"name": "one", "secret": base64.b64encode(secret).decode()}]
    config = {
        "kind": "EncryptionConfiguration",
        "resources": [{"providers": [{"aesgcm": {"keys": keys}}]}],
    }
    backup = load(files, encryption_config=folder_of(tmp_path, {"keys": config}) / "keys")
    assert backup.get("secret/db")["data"] == make.secret("db")["data"]
    assert "namespace" not in backup.get("people/shop")["metadata"]
    assert contents(backup) == {"Person/shop", "Secret/db"}
    with pytest.raises(kbackup.UsageError, match=r"Cannot read .*absent"):
        load(files, encryption_config=tmp_path / "absent")


REMAINS = pytest.mark.parametrize("remains", ["", "\0" * 99, '{\n  "ki', "apiV"], ids=range(4))
BUNDLE = {
    "b/cluster-resources/groups.json": [],
    "b/cluster-resources/configmaps/shop.json": listed(live(make.config_map("a"))),
    "b/cluster-resources/services/none.json": "null",
    "b/cluster-resources/pods/none.json": [],
    "b/cluster-resources/pvs.json": {"metadata": {}, "items": None},
    "b/cluster-resources/pod-disruption-budgets-info.json": "",
    "b/cluster-resources/custom-resources/custom-resources-errors.json": "",
}
GATHERED = {"m/namespaces/shop/core/configmaps.yaml": listed(live(make.config_map("a")))}
DUMPED = "Event ReplicationController Service DaemonSet Deployment ReplicaSet Pod".split()


@REMAINS
@pytest.mark.parametrize(
    ("sound", "path", "resource"),
    [
        (BUNDLE, "b/cluster-resources/services/shop.json", "services"),
        (BUNDLE, "b/cluster-resources/clusterRoleBindings.json", "clusterrolebindings"),
        (BUNDLE, "b/cluster-resources/custom-resources/things.a.io/shop.json", "things"),
        (GATHERED, "m/namespaces/shop/core/services.yaml", "services"),
        (GATHERED, "m/namespaces/shop/a.io/things/values.yaml", "things"),
        (GATHERED, "m/namespaces/shop/shop.yaml", "namespaces"),
        (GATHERED, "m/namespaces/shop/pods/web/web.yaml", "pods"),
    ],
)
def test_a_file_that_lost_its_objects_is_a_gap(sound, path, resource, remains):
    backup = load(sound | {path: remains}, allow_partial=True)
    assert [gap.resource for gap in backup.gaps] == [resource]


def test_an_error_in_collecting_custom_resources_is_a_gap():
    path = "b/cluster-resources/custom-resources/custom-resources-errors.json"
    assert load(BUNDLE).complete
    with pytest.raises(kbackup.PartialError, match="custom-resources-errors"):
        load(BUNDLE | {path: {"things.a.io": "forbidden"}})


@REMAINS
@pytest.mark.parametrize("path", ["nodes.json", "shop/deployments.json"])
def test_a_dumps_folder_with_an_emptied_file_is_refused(path, remains):
    sound = {
        "shop/events.json": {"apiVersion": "v1", "kind": "EventList", "items": []},
        "shop/replication-controllers.json": {"apiVersion": "v1", "kind": "List", "items": []},
        "shop/services.json": listed(live(make.service("web"))),
    }
    assert load(sound).complete
    with pytest.raises(kbackup.UsageError, match=path):
        load(sound | {path: remains})


def test_a_printed_dump_that_is_cut_between_lists_is_refused():
    lists = [listed(live(make.any("v1", "Node", "a"), None))]
    lists += [{"apiVersion": "v1", "kind": f"{kind}List", "items": []} for kind in DUMPED * 2]
    for count in range(1, len(lists) + 1):
        printed = "\n".join(map(json.dumps, lists[:count])).encode()
        if count in (1, 8, 15):
            assert load(printed).complete
        else:
            with pytest.raises(kbackup.UsageError, match=f"before .* {lists[count]['kind']}"):
                load(printed)


def test_a_yaml_list_that_is_cut_among_its_items_is_refused():
    with pytest.raises(kbackup.UsageError, match="may be cut short"):
        load(f"apiVersion: v1\nitems:\n- {json.dumps(live(make.service('web')))}".encode())


def test_a_list_needs_all_its_pages():
    first, second, last = (listed(live(make.config_map(name))) for name in "abc")
    first["metadata"] |= {"continue": "b", "remainingItemCount": 2}
    second["metadata"] |= {"continue": "c"}
    for pages in ([first], [second], [first, second], [first, last]):
        with pytest.raises(kbackup.PartialError, match=r"configmaps.*later pages"):
            load(json.dumps(pages).encode())
    assert load(json.dumps([first, second, last]).encode()).complete


def test_an_object_under_two_groups_must_be_one_object():
    old = make.any("extensions/v1beta1", "Deployment", "w", spec={"replicas": 5})
    same = old | {"apiVersion": "apps/v1"}
    other = same | {"spec": {"replicas": 1}}
    with pytest.raises(kbackup.UsageError, match="defined twice, and differently"):
        load(json.dumps([old, other]).encode())
    for pair in ([old, same], [live(old), live(other)]):
        assert load(json.dumps(pair).encode()).object_count == 1


def test_an_openshift_mirror_must_grant_what_its_original_grants():
    binding = make.binding("b", "ClusterRole", "view", make.subject("shop", "app"))
    mirror = binding | {"apiVersion": "authorization.openshift.io/v1", "roleRef": {"name": "view"}}
    assert load(json.dumps([mirror, binding]).encode()).object_count == 1
    with pytest.raises(kbackup.UsageError, match="defined twice, and differently"):
        load(json.dumps([mirror | {"roleRef": {"name": "edit"}}, binding]).encode())
