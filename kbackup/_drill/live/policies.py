"""The NetworkPolicies that let a drill's Pods talk only to each other and to DNS."""

from kbackup._cluster.client import Client
from kbackup._drill.live.namespaces import COPY_LABEL
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.types.constants import NETWORK_POLICIES
from kbackup._model.volumes import MOVER_LABEL
from kbackup._volumes.objects import create_own

_CONFINING, _FOR_MOVERS, _OPEN = "kbackup-drill", "kbackup-drill-movers", "kbackup-drill-open"
# OpenShift's DNS Pods listen on 5353.
_DNS_PORTS = (53, 5353)
_DNS_SERVERS = [
    {
        "namespaceSelector": {
            "matchExpressions": [
                {
                    "key": "kubernetes.io/metadata.name",
                    "operator": "In",
                    "values": ["kube-system", "openshift-dns"],
                }
            ]
        }
    },
    {"ipBlock": {"cidr": "169.254.0.0/16"}},  # A node's own DNS cache.
]


def confine_namespace(client: Client, namespace: str, drill: str) -> None:
    own = [{"namespaceSelector": {"matchLabels": {COPY_LABEL: drill}}}]
    ports = [{"protocol": name, "port": port} for name in ("UDP", "TCP") for port in _DNS_PORTS]
    confining = {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": own}],
        "egress": [{"to": own}, {"to": _DNS_SERVERS, "ports": ports}],
    }
    # Movers run nothing from the backup, and must reach the store.
    movers = {"matchExpressions": [{"key": MOVER_LABEL, "operator": "Exists"}]}
    _create(client, namespace, _CONFINING, confining)
    for_movers = {"podSelector": movers, "policyTypes": ["Egress"], "egress": [{}]}
    _create(client, namespace, _FOR_MOVERS, for_movers)


def open_namespace(client: Client, namespace: str) -> None:
    """Let anything in, even where the cluster gives each new namespace a policy against that."""
    _create(client, namespace, _OPEN, {"podSelector": {}, "ingress": [{}]})


def loosening_policies(client: Client, namespace: str) -> list[str]:
    """Name the other policies of a namespace that allow more than DNS. Policies only ever add."""
    return [
        key_of(policy).name
        for policy in client.all(NETWORK_POLICIES, namespace)
        if key_of(policy).name not in (_CONFINING, _FOR_MOVERS)
        and not all(map(_is_harmless, dig(policy, "spec", "egress") or ()))
    ]


def _is_harmless(egress: Manifest) -> bool:
    ports, peers = egress.get("ports"), egress.get("to")
    is_dns = ports and all(p.get("port") in _DNS_PORTS and not p.get("endPort") for p in ports)
    return bool(is_dns or (peers and all(peer.keys() == {"podSelector"} for peer in peers)))


def _create(client: Client, namespace: str, name: str, spec: Manifest) -> None:
    metadata = {"name": name, "namespace": namespace}
    create_own(client, NETWORK_POLICIES, {"metadata": metadata, "spec": spec})
