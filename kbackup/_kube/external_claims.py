"""The fields by which an object claims a balancer, an address or a name outside the cluster.

Routing by host is in hosts.py. docs/reference/clones.md lists the clouds and add-ons for users.
"""

import ipaddress
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from kbackup._kube.hosts import GATEWAY, ROUTING
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.nested_values import ANY, JSON, Path
from kbackup._kube.references import POD_SPEC_PATHS

Saved = Callable[[], list[Manifest]]
Danger = Callable[[Manifest, Saved], str]
"""Takes an object and a reader of its saved neighbours. Returns why it needs a claim, or ""."""


class ExternalClaim(NamedTuple):
    """A field that claims something outside the cluster.

    If the path begins with an annotation's name, `external_claims_of` completes it.
    """

    path: Path
    is_assigned: bool = False
    """Whether a controller writes the field, so that a copy gets a value of its own."""
    is_host: bool = False
    danger: Danger = lambda _, __: ""

    @property
    def is_for_sharing(self) -> bool:
        """Whether the field is meant to have the same value in several namespaces."""
        return self.path[-1].endswith(("group.name", "sharing-key", "allow-shared-ip"))


def _annotations(manifest: Manifest) -> Manifest:
    passed_on = dig(manifest, "spec", "infrastructure", "annotations") or {}
    return {**(dig(manifest, "metadata", "annotations") or {}), **passed_on}


def _may_be_internal(*scope_annotations: str) -> Danger:
    """Return a Danger for a hand-made balancer, which only the cloud may know is internal."""

    def danger(manifest: Manifest, _: Saved) -> str:
        addresses = each(manifest, "status", "loadBalancer", "ingress")
        is_public = any(_is_public(address.get("ip")) for address in addresses)
        if is_public or _annotations(manifest).keys() & set(scope_annotations):
            return ""
        return "that balancer may be internal, and a new one would be public"

    return danger


def _is_public(address: object) -> bool:
    try:
        return ipaddress.ip_address(str(address)).is_global
    except ValueError:
        return False


def _unmanaged_if(annotation: str) -> Danger:
    def danger(manifest: Manifest, _: Saved) -> str:
        is_set = str(_annotations(manifest).get(annotation)).lower() == "true"
        return "its controller makes no other balancer" if is_set else ""

    return danger


def _guarded_by_its_group(ingress: Manifest, saved: Saved) -> str:
    """Return the danger of leaving an ALB group that another Ingress restricts, or "".

    One Ingress of a group can restrict who reaches all of them.
    """
    guards = {_ALB + n for n in ("inbound-cidrs", "security-groups", "security-group-prefix-lists")}
    guards |= {_ALB + name for name in ("wafv2-acl-arn", "waf-acl-id", "mutual-authentication")}
    own, group = _annotations(ingress), _ALB + "group.name"
    members = (other for other in map(_annotations, saved()) if other.get(group) == own.get(group))
    if any((guards & member.keys()) - own.keys() for member in members):
        return "a balancer of its own would lack the restrictions of that group"
    return ""


def _names_a_service(gateway: Manifest, _: Saved) -> str:
    if any(address.get("type") == "Hostname" for address in each(gateway, "spec", "addresses")):
        return "without that address it may get a new, public balancer"
    return ""


def _is_only_that(_: Manifest, __: Saved) -> str:
    return "it is of no use without that"


def _rows(
    prefix: str, chosen: str = "", assigned: str = "", hosts: str = "", danger: Danger | None = None
) -> list[ExternalClaim]:
    """Return the claims for annotations with one prefix. Spaces separate each group's names."""
    rows = [ExternalClaim((prefix + name,)) for name in chosen.split()]
    rows += [ExternalClaim((prefix + name,), is_assigned=True) for name in assigned.split()]
    rows += [ExternalClaim((prefix + name,), is_host=True) for name in hosts.split()]
    return [row._replace(danger=danger) for row in rows] if danger else rows


_BETA = "service.beta.kubernetes.io/"
_ALB = "alb.ingress.kubernetes.io/"
_ALIBABA = (_BETA + "alibaba-cloud-loadbalancer-", _BETA + "alicloud-loadbalancer-")
_EXOSCALE = _BETA + "exoscale-loadbalancer-"
_LINODE = _BETA + "linode-loadbalancer-"
_SCALEWAY = _BETA + "scw-loadbalancer-"
_may_be_intranet = _may_be_internal(*(prefix + "address-type" for prefix in _ALIBABA))
_may_be_in_a_subnet = _may_be_internal(
    "service.kubernetes.io/qcloud-loadbalancer-internal-subnetid", "kubernetes.io/ingress.subnetId"
)

# The annotations of Services, Ingresses, Gateways and routes.
_ANNOTATIONS = [
    # Alibaba Cloud
    *(row for p in _ALIBABA for row in _rows(p, "name ip vgroup-port", hosts="hostname")),
    *(row for p in _ALIBABA for row in _rows(p, "id", danger=_may_be_intranet)),
    # AWS: the cloud controller and the Load Balancer Controller
    *_rows(_BETA + "aws-load-balancer-", "name eip-allocations"),
    *_rows(_BETA + "aws-load-balancer-", "private-ipv4-addresses ipv6-addresses"),
    *_rows(_ALB, "load-balancer-name frontend-nlb-eip-allocations"),
    *_rows(_ALB, "group.name", danger=_guarded_by_its_group),
    # Azure
    *_rows(_BETA + "azure-", "pip-name pip-name-ipv6 load-balancer-ipv4 load-balancer-ipv6"),
    *_rows(_BETA + "azure-", "dns-label-name additional-public-ips"),
    *_rows(_BETA + "azure-pls-", "name ip-configuration-ip-address fqdns"),
    # Cilium
    *_rows("lbipam.cilium.io/", "ips sharing-key"),
    *_rows("io.cilium/lb-ipam-", "ips sharing-key"),
    # Civo
    *_rows("kubernetes.civo.com/", "ipv4-address", "loadbalancer-id loadbalancer-name"),
    # DigitalOcean, which finds a balancer by its name if there is no id
    *_rows("kubernetes.digitalocean.com/", assigned="load-balancer-id"),
    *_rows(_BETA + "do-loadbalancer-", "name ip", hosts="hostname"),
    # Exoscale
    *_rows(_EXOSCALE, "name", "id", danger=_unmanaged_if(_EXOSCALE + "external")),
    # external-dns
    *_rows("external-dns.alpha.kubernetes.io/", hosts="hostname internal-hostname"),
    *_rows("external-dns.kubernetes.io/", hosts="hostname internal-hostname"),
    # Google Cloud
    *_rows("networking.gke.io/", "load-balancer-ip-addresses custom-forwarding-rule"),
    *_rows("kubernetes.io/ingress.", "global-static-ip-name regional-static-ip-name"),
    *_rows("cloud.google.com/", assigned="neg-status"),
    *_rows("service.kubernetes.io/", assigned="tcp-forwarding-rule udp-forwarding-rule"),
    *_rows("ingress.kubernetes.io/", assigned="forwarding-rule https-forwarding-rule static-ip"),
    ExternalClaim(("cloud.google.com/neg", JSON, "exposed_ports", ANY, "name")),
    # Hetzner
    *_rows("load-balancer.hetzner.cloud/", "name private-ipv4", "id ipv4 ipv6", "hostname"),
    # Huawei Cloud
    *_rows("kubernetes.io/elb.", assigned="id eip-id"),
    # ingress-nginx
    *_rows("nginx.ingress.kubernetes.io/", hosts="server-alias"),
    # kube-vip
    *_rows("kube-vip.io/", "loadbalancerHostname", "loadbalancerIPs hwaddr requestedIP"),
    # Linode
    *_rows(_LINODE, "nodebalancer-id reserved-ipv4 backend-ipv4-range"),
    *_rows(
        _LINODE,
        "frontend-ipv4-range frontend-ipv6-range",
        danger=_may_be_internal(_LINODE + "frontend-subnet-id", _LINODE + "frontend-subnet-name"),
    ),
    # MetalLB
    *_rows("metallb.io/", "loadBalancerIPs allow-shared-ip"),
    *_rows("metallb.universe.tf/", "loadBalancerIPs allow-shared-ip"),
    # OpenStack
    *_rows("loadbalancer.openstack.org/", "port-id", hosts="hostname"),
    *_rows("loadbalancer.openstack.org/", assigned="load-balancer-id load-balancer-address"),
    # Oracle Cloud, whose reserved address is the loadBalancerIP
    *_rows("oci-network-load-balancer.oraclecloud.com/", "assigned-private-ipv4 assigned-ipv6"),
    # Scaleway
    *_rows(_SCALEWAY, "ip-ids private-ip-ids"),
    *_rows(_SCALEWAY, assigned="id", danger=_unmanaged_if(_SCALEWAY + "externally-managed")),
    # Tailscale
    *_rows("tailscale.com/", "hostname"),
    # Tencent Cloud
    *_rows("service.kubernetes.io/", "tke-existed-lbid", danger=_may_be_in_a_subnet),
    *_rows("kubernetes.io/ingress.", "existLbId", danger=_may_be_in_a_subnet),
    # Vultr
    *_rows(_BETA + "vultr-loadbalancer-", "label", "id", "hostname"),
]

_POD_ANNOTATIONS = [
    *_rows("cni.projectcalico.org/", "ipAddrs ipAddrsNoIpam floatingIPs hwAddr"),
    *(ExternalClaim(("k8s.v1.cni.cncf.io/networks", JSON, name)) for name in ("ips", "mac")),
    *_rows("external-dns.alpha.kubernetes.io/", hosts="hostname internal-hostname"),
    *_rows("external-dns.kubernetes.io/", hosts="hostname internal-hostname"),
]

TARGET_GROUP_BINDINGS = ("TargetGroupBinding.elbv2.k8s.aws", "TargetGroupBinding.eks.amazonaws.com")

_FIELDS = {
    "Service": [ExternalClaim(("spec", "externalIPs")), ExternalClaim(("spec", "loadBalancerIP"))],
    GATEWAY: [ExternalClaim(("spec", "addresses"), danger=_names_a_service)],
    **{
        kind: [
            ExternalClaim(("spec", name), danger=_is_only_that)
            for name in ("targetGroupARN", "targetGroupName")
        ]
        for kind in TARGET_GROUP_BINDINGS
    },
    "LoadBalancerConfiguration.gateway.k8s.aws": [
        ExternalClaim(("spec", "loadBalancerName")),
        *(
            ExternalClaim(("spec", "loadBalancerSubnets", name))
            for name in ("eipAllocation", "privateIPv4Allocation", "ipv6Allocation")
        ),
    ],
    "NetworkAttachmentDefinition.k8s.cni.cncf.io": [
        ExternalClaim(("spec", "config", JSON, *plugin, "ipam", "addresses"), danger=_is_only_that)
        for plugin in ((), ("plugins",))
    ],
}

CLAIMING_KINDS = (*{**_FIELDS, **ROUTING, **POD_SPEC_PATHS},)


@cache
def external_claims_of(kind: str) -> tuple[ExternalClaim, ...]:
    """Return the claims that a kind can make, with their whole paths."""
    holders: list[Path] = []
    if kind in POD_SPEC_PATHS:
        holders = [(*POD_SPEC_PATHS[kind][:-1], "metadata")]
    elif kind == "Service" or kind in ROUTING:
        holders = [("metadata",), *([("spec", "infrastructure")] if kind == GATEWAY else [])]
    rows = _POD_ANNOTATIONS if kind in POD_SPEC_PATHS else _ANNOTATIONS
    annotated = (r._replace(path=(*h, "annotations", *r.path)) for h in holders for r in rows)
    return (*_FIELDS.get(kind, ()), *annotated)
