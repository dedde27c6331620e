"""The node's stand-in for a network plugin, on which the tests of confinement rely."""

import secrets

from tests.node import machine
from tests.support import make
from tests.support.kube import eventually


def policy(name, **spec):
    return make.any("networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)


def test_a_new_pod_reaches_only_what_its_policies_allow(node):
    kube, (store, port) = node.kube, machine.STORE.split(":")
    outside, inside = (kube.new_namespace(f"t{secrets.token_hex(4)}") for _ in range(2))

    def start(namespace, script):
        pod = make.pod("pod", image=node.image, terminationGracePeriodSeconds=0)
        pod["spec"]["containers"][0]["command"] = ["sh", "-c", script]
        kube.create(namespace, pod)
        return eventually(lambda: node.running(namespace, "pod")["status"].get("podIP"))

    def printed():
        lines = kube.run("kubectl", "logs", "-n", inside, "pod").splitlines()
        return "end" in lines and [line for line in lines if not line.startswith("nc:")]

    server = start(outside, "nc -ll -p 80 -e echo denied & nc -ll -p 81 -e echo allowed")
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": outside}}}
    allowed = [
        {"to": [peer], "ports": [{"port": 81}]},
        {"to": [{"ipBlock": {"cidr": f"{store}/32"}}]},
    ]
    kube.create(inside, policy("none", policyTypes=["Ingress", "Egress"]))
    kube.create(inside, policy("some", policyTypes=["Egress"], egress=allowed))
    with node.enforcing_policies():
        start(
            inside,
            f"nc -w 1 {server} 80; nc -w 30 {server} 81; "
            f"nc -w 30 {store} {port} -e true && echo store; echo end; sleep 1d",
        )
        assert eventually(printed) == ["allowed", "store", "end"]
    assert node.exec(inside, "pod", "nc", "-w", "30", server, "80") == "denied\n"
    for namespace in (outside, inside):
        kube.delete("Namespace", None, namespace, wait=False)
