"""A stand-in for a network plugin such as Calico: NetworkPolicies as nftables rules in the guest.

guest/await-policies notes each Pod's address, and holds a new Pod back until it is admitted here.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

_START = """
[ -e /sys/module/nft_ct ] || for module in /netfilter/*; do insmod $module; done
: >/run/enforcing
"""
_STOP = "rm /run/enforcing; nft flush ruleset"
# Only the shell's builtins, because starting a program is slow under emulation.
_LIST_ADDRESSES = """
cd /run/pods
for sandbox in *; do
  if read -r line <"$sandbox"; then echo "$sandbox $line"; fi 2>/dev/null || :
done
"""
# A Pod's traffic with its own node is not forwarded, so it is always allowed, as the API says.
_RULESET = """
flush ruleset
table ip policies {{
  chain Egress {{
    {egress}
  }}
  chain Ingress {{
    {ingress}
  }}
  chain forwarded {{
    type filter hook forward priority 0
    ct state established,related accept
    jump Egress
    jump Ingress
  }}
}}
"""


@contextlib.contextmanager
def enforcing(kube, shell):
    enforcer, stop = _Enforcer(kube, shell), threading.Event()

    def serve():
        while not stop.wait(0.3):
            enforcer.update()

    shell.run(_START)
    with contextlib.ExitStack() as stack:
        stack.callback(shell.run, _STOP)
        enforcer.update()
        serving = stack.enter_context(ThreadPoolExecutor(1)).submit(serve)
        stack.callback(serving.result)
        stack.callback(stop.set)
        yield enforcer.update


@dataclass
class _Pod:
    address: str
    namespace: str
    labels: dict
    namespace_labels: dict
    ports: list


class _Enforcer:
    def __init__(self, kube, shell):
        self._kube, self._shell, self._lock = kube, shell, threading.Lock()
        self._ruleset, self._admitted = None, set()

    def update(self):
        with self._lock:
            # Addresses come first, so that each policy that is older than a Pod is seen with it.
            rows = [line.split() for line in self._shell.run(_LIST_ADDRESSES).splitlines()]
            pods = self._pods({uid: address for _, uid, address in rows})
            policies = self._kube.list("NetworkPolicy")
            # A Pod that was deleted by force still runs for a moment.
            deleted = sorted({address for *_, address in rows} - {pod.address for pod in pods})
            egress = [f"ip saddr {address} drop" for address in deleted]
            ruleset = _RULESET.format(
                egress="\n".join([*egress, *_rules("Egress", policies, pods)]),
                ingress="\n".join(_rules("Ingress", policies, pods)),
            )
            if ruleset != self._ruleset:
                self._shell.run(f"nft -f - <<'END'{ruleset}END")
                self._ruleset = ruleset
            for sandbox in {row[0] for row in rows} - self._admitted:
                self._shell.run(f": >/run/admitted/{sandbox}")
                self._admitted.add(sandbox)

    def _pods(self, addresses):
        listed = self._kube.list("Pod")
        namespaces = {each["metadata"]["name"]: each for each in self._kube.list("Namespace")}
        pods = []
        for pod in listed:
            uid, namespace = pod["metadata"]["uid"], pod["metadata"]["namespace"]
            if uid in addresses and namespace in namespaces:
                containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
                ports = [port for each in containers for port in each.get("ports", [])]
                labels = _labels(pod), _labels(namespaces[namespace])
                pods.append(_Pod(addresses[uid], namespace, *labels, ports))
        return pods


def _rules(direction, policies, pods):
    """For each Pod that is isolated in this direction, what its policies allow, and then a drop."""
    is_egress = direction == "Egress"
    own, other, key = ("saddr", "daddr", "to") if is_egress else ("daddr", "saddr", "from")
    for pod in pods:
        specs = [
            each["spec"]
            for each in policies
            if each["metadata"]["namespace"] == pod.namespace
            and direction in each["spec"]["policyTypes"]
            and _selects(each["spec"].get("podSelector", {}), pod.labels)
        ]
        for rule in (rule for spec in specs for rule in spec.get(direction.lower(), [])):
            for peer in _peers(rule.get(key), other, pod.namespace, pods):
                for port in _ports(rule.get("ports"), pods if is_egress else [pod]):
                    yield f"ip {own} {pod.address} {peer} {port} return"
        if specs:
            yield f"ip {own} {pod.address} drop"


def _peers(peers, field, namespace, pods):
    if not peers:
        yield ""
    for peer in peers or []:
        if block := peer.get("ipBlock"):
            if ":" not in block["cidr"]:  # The guest has no IPv6.
                exceptions = (f"ip {field} != {each}" for each in block.get("except", []))
                yield " ".join([f"ip {field} {block['cidr']}", *exceptions])
            continue
        for pod in pods:
            if "namespaceSelector" in peer:
                in_namespace = _selects(peer["namespaceSelector"], pod.namespace_labels)
            else:
                in_namespace = pod.namespace == namespace
            if in_namespace and _selects(peer.get("podSelector", {}), pod.labels):
                yield f"ip {field} {pod.address}"


def _ports(ports, destinations):
    if not ports:
        yield ""
    for each in ports or []:
        protocol, port = each["protocol"].lower(), each.get("port")
        # By number, because the guest has no /etc/protocols.
        match = f"meta l4proto { {'tcp': 6, 'udp': 17, 'sctp': 132}[protocol] }"
        if port is None:
            yield match
        elif isinstance(port, int):
            last = each.get("endPort", port)
            yield f"{match} th dport {port if last == port else f'{port}-{last}'}"
        else:
            for pod in destinations:
                for named in pod.ports:
                    if (named.get("name"), named["protocol"]) == (port, each["protocol"]):
                        yield f"ip daddr {pod.address} {match} th dport {named['containerPort']}"


def _labels(found):
    return found["metadata"].get("labels", {})


def _selects(selector, labels):
    def holds(expression):
        key, values = expression["key"], expression.get("values", [])
        return {
            "In": labels.get(key) in values,
            "NotIn": labels.get(key) not in values,
            "Exists": key in labels,
            "DoesNotExist": key not in labels,
        }[expression["operator"]]

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", [])))
