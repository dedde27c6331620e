"""What two providers put into a new cluster, and what people then install. Shapes, not copies."""

from tests.support import make

SYSTEM = "kube-system"
DEFAULT_CLASS = {"storageclass.kubernetes.io/is-default-class": "true"}


def daemon_set(name, labels=None, host_path=None, image="app:1", **pod):
    manifest = make.workload("DaemonSet", name, labels=labels, image=image, **pod)
    del manifest["spec"]["replicas"]
    if host_path:
        spec = manifest["spec"]["template"]["spec"]
        spec["volumes"] = [
            *spec.get("volumes", []),
            {"name": "host", "hostPath": {"path": host_path}},
        ]
        spec["containers"][0]["volumeMounts"] = [{"name": "host", "mountPath": "/host"}]
        spec["containers"][0]["securityContext"] = {"privileged": True}
    return manifest


def mounting(config_map):
    return [{"name": "config", "configMap": {"name": config_map}}]


def granted(name, namespace=SYSTEM, account=None):
    """An account, with a ClusterRole and a binding of the same name."""
    subject = make.subject(namespace, account or name)
    return [
        make.account(account or name),
        make.role(name, "ClusterRole"),
        make.binding(name, "ClusterRole", name, subject, kind="ClusterRoleBinding"),
    ]


def of_release(release, namespace, *manifests):
    marks = {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace}
    for each in manifests:
        each["metadata"]["annotations"] = each["metadata"].get("annotations", {}) | marks
    record = make.secret(
        f"sh.helm.release.v1.{release}.v1", labels={"owner": "helm", "name": release}
    )
    return [*manifests, record]


def storage_class(name, provisioner, **rest):
    return make.any("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, **rest)


def ingress_class(name, controller):
    return make.any("networking.k8s.io/v1", "IngressClass", name, spec={"controller": controller})


def node(name, **labels):
    return make.any("v1", "Node", name, labels={"kubernetes.io/os": "linux", **labels})


def bootstrap_token(id):
    values = {
        "token-id": id,
        "token-secret": id * 2 + "0000",
        "usage-bootstrap-authentication": "true",
    }
    token = make.any("v1", "Secret", f"bootstrap-token-{id}", stringData=values)
    return token | {"type": "bootstrap.kubernetes.io/token"}


def cluster_webhook(name, service, resources, kind="Mutating"):
    backend = {"service": {"namespace": SYSTEM, "name": service}}
    configuration = make.webhook(name, backend, resources, kind)
    del configuration["webhooks"][0]["namespaceSelector"]
    return configuration


def dns(corefile):
    return [
        make.config_map("coredns", {"Corefile": corefile}),
        make.deployment("coredns", volumes=mounting("coredns")),
        make.service("kube-dns", selector={"app": "coredns"}),
        make.config_map("kube-proxy", {"config": corefile}),
        daemon_set("kube-proxy", volumes=mounting("kube-proxy")),
    ]


def like_eks(kube):
    """Returns what must be created last, since it blocks the cluster."""
    kube.define(
        make.definition("ENIConfig", "crd.k8s.amazonaws.com", scope="Cluster"),
        make.definition("TargetGroupBinding", "elbv2.k8s.aws"),
    )
    eks = [
        *dns("of eks"),
        *granted("aws-node"),
        daemon_set("aws-node", host_path="/etc/cni/net.d", serviceAccountName="aws-node"),
        make.role("eks:node-manager", "ClusterRole"),
        make.config_map("aws-auth", {"mapRoles": "- rolearn: old"}),
        make.config_map("provider-settings"),
    ]
    kube.create(SYSTEM, *eks, manager="eks")
    # Nothing is known of this driver but what it does.
    driver = [
        *granted("acme-disks-node"),
        make.secret("acme-disks-key"),
        daemon_set(
            "acme-disks",
            image="csi-node-driver-registrar:1",
            host_path="/var/lib/kubelet/plugins/disks.csi.acme.example",
            serviceAccountName="acme-disks-node",
            imagePullSecrets=[{"name": "acme-disks-key"}, {"name": "registry"}],
        ),
        make.any("storage.k8s.io/v1", "CSIDriver", "disks.csi.acme.example", spec={}),
        make.any("storage.k8s.io/v1", "CSIDriver", "ebs.csi.aws.com", spec={}),
    ]
    balancers = cluster_webhook("lb-webhook", "lb-webhook-service", ["services"])
    named = {"app.kubernetes.io/name": "aws-load-balancer-controller"}
    release = of_release(
        "lb",
        SYSTEM,
        make.deployment("lb-controller", labels=named),
        make.service("lb-webhook-service", selector={"app": "lb-controller"}),
        make.secret("lb-tls"),
        ingress_class("alb", "ingress.k8s.aws/alb"),
    )
    metrics = make.api_service("metrics.k8s.io", SYSTEM)
    metrics["spec"]["service"]["name"] = "metrics-server"
    kube.create(
        SYSTEM,
        *driver,
        *release,
        make.deployment("metrics-server"),
        make.service("metrics-server"),
        make.any("crd.k8s.amazonaws.com/v1", "ENIConfig", "eu-west-1a"),
        bootstrap_token("abcdef"),
        node("ip-10-0-0-1", pool="batch"),
        storage_class("gp3", "ebs.csi.aws.com", annotations=DEFAULT_CLASS),
    )
    return [balancers, metrics]


def like_kubeadm(kube):
    kube.define(make.definition("IPPool", "crd.projectcalico.org", scope="Cluster"))
    kube.create(SYSTEM, *dns("of kubeadm"), make.config_map("kubeadm-config"), manager="kubeadm")
    kube.create(
        SYSTEM,
        *granted("calico-node"),
        daemon_set("calico-node", host_path="/etc/cni/net.d", serviceAccountName="calico-node"),
        make.any("crd.projectcalico.org/v1", "IPPool", "default-ipv4-ippool"),
        make.deployment("unheard-of-agent"),
        bootstrap_token("uvwxyz"),
        node("worker-1"),
        storage_class("local-path", "rancher.io/local-path", annotations=DEFAULT_CLASS),
        ingress_class("nginx", "k8s.io/ingress-nginx"),
    )
    storage = kube.new_namespace("unheard-of-storage")
    kube.create(storage, *granted("unheard-of", storage), daemon_set("unheard-of"))


def applications(kube):
    """Returns the objects that must come back, each with its namespace."""
    kube.define(make.definition("SealedSecret", "bitnami.com"))
    copied = {
        "addonmanager.kubernetes.io/mode": "Reconcile",
        "kubernetes.io/cluster-service": "true",
    }
    in_system = [
        make.secret("sealed-secrets-key1"),
        make.secret("registry"),
        *granted("sealed-secrets-controller"),
        make.deployment(
            "sealed-secrets-controller",
            serviceAccountName="sealed-secrets-controller",
            imagePullSecrets=[{"name": "registry"}],
        ),
        daemon_set("log-shipper", labels=copied, host_path="/var/log"),
        make.config_map("coredns-custom", labels=copied),
        daemon_set("secrets-store-csi-driver", image="csi-node-driver-registrar:2"),
        make.deployment("coredns-log-report"),
        make.secret("cluster-autoscaler-slack-token"),
        make.account("eks-admin"),
        make.binding(
            "eks-admin",
            "ClusterRole",
            "cluster-admin",
            make.subject(SYSTEM, "eks-admin"),
            kind="ClusterRoleBinding",
        ),
    ]
    balancer = make.service("web", type="LoadBalancer")
    balancer["metadata"]["finalizers"] = ["service.k8s.aws/resources"]
    rules = [{"host": "shop.example.com"}]
    in_shop = [
        make.deployment("web", replicas=1),
        make.deployment("batch", nodeSelector={"pool": "batch"}, runtimeClassName="gvisor"),
        balancer,
        make.any(
            "networking.k8s.io/v1",
            "Ingress",
            "web",
            spec={"ingressClassName": "alb", "rules": rules},
        ),
        make.any(
            "networking.k8s.io/v1",
            "Ingress",
            "old",
            annotations={"kubernetes.io/ingress.class": "gce"},
            spec={"rules": [{"host": "old.example.com"}]},
        ),
        make.claim("cache", storageClassName="gp3"),
        make.any("bitnami.com/v1", "SealedSecret", "db", meta={"finalizers": ["bitnami.com/keep"]}),
        *granted("coredns-of-the-shop", "shop"),
        *(make.config_map(f"page-{number}") for number in range(60)),
    ]
    kube.create(SYSTEM, *in_system)
    kube.create(kube.new_namespace("shop"), *in_shop)
    kube.set_status(
        "Service", "shop", "web", loadBalancer={"ingress": [{"hostname": "old.elb.example"}]}
    )
    return [(SYSTEM, each) for each in in_system] + [("shop", each) for each in in_shop]
