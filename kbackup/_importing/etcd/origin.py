"""Telling a snapshot's cluster, Kubernetes release and time, none of which etcd records."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from kbackup._base.times import now
from kbackup._importing.etcd.database.protobuf import MalformedError, Message
from kbackup._importing.etcd.snapshot import Snapshot
from kbackup._importing.etcd.values import content_of, head_of, times_of, uid_of

_NEWEST_KEYS = 200
_RELEASE = re.compile(r"v1\.([0-9]{1,3})\.[0-9]{1,3}[-+\w.]{0,40}", re.ASCII)
_API = "apiregistration.k8s.io/apiservices/"
_FLOW_CONTROL = _API + "%s.flowcontrol.apiserver.k8s.io"
_CONTROLLER = "clusterroles/system:controller:"
# The first row that fits gives the lowest and highest minor release. An API server keeps an
# APIService for each version that it serves, and a ClusterRole for each controller.
_SIGNS = (
    # lowest, highest, a key that is there, a key that is not
    (34, 34, _API + "v1.resource.k8s.io", ""),
    (33, 33, _CONTROLLER + "service-cidrs-controller", _FLOW_CONTROL % "v1beta3"),
    (32, 32, _FLOW_CONTROL % "v1", _FLOW_CONTROL % "v1beta3"),
    (
        30,
        31,
        _CONTROLLER + "validatingadmissionpolicy-status-controller",
        _FLOW_CONTROL % "v1beta2",
    ),
    (29, 29, _FLOW_CONTROL % "v1", ""),
    (26, 28, _FLOW_CONTROL % "v1beta3", ""),
    (25, 25, _API + "v2.autoscaling", _API + "v1beta1.batch"),
    (23, 24, _API + "v2.autoscaling", ""),
    (22, 22, _API + "v1.batch", _API + "v1beta1.extensions"),
    (0, 21, _API + "v1.batch", ""),
)


def release_of(snapshot: Snapshot) -> str:
    """Return the newest release that a node or the API server's Pod states, or else an estimate."""

    def has(path: str) -> bool:
        return snapshot.keys.get(b"%s/%s" % (snapshot.prefix, path.encode())) is not None

    fitting = (row[:2] for row in _SIGNS if has(row[2]) and not has(row[3]))
    lowest, highest = next(fitting, (0, 0))
    stated = filter(None, map(_RELEASE.search, _stated_releases(snapshot)))
    newest = max(stated, key=lambda found: int(found[1]), default=None)
    # Nodes may be some releases behind the API server.
    if newest and int(newest[1]) >= lowest:
        return newest[0]
    return f"v1.{highest}" if highest else ""


def _stated_releases(snapshot: Snapshot) -> Iterator[str]:
    for node in snapshot.under("minions/"):
        with suppress(MalformedError):
            yield Message(content_of(node)).child(3, 7).text(7)  # status.nodeInfo.kubeletVersion
    for pod in snapshot.under("pods/kube-system/kube-apiserver-"):
        with suppress(MalformedError):
            for container in map(Message, Message(content_of(pod)).child(2).repeated(2)):
                if "kube-apiserver" in (image := container.text(2)):
                    yield image.rpartition("kube-apiserver")[2]


def release_warnings(release: str, server: str) -> list[str]:
    """Say what it means that a server of another release decoded the objects."""
    saved, used = (re.match(r"v1\.([0-9]+)", text) for text in (release, server))
    if saved and used and saved[1] == used[1]:
        return []
    text = (
        f"The snapshot is of Kubernetes {release or 'of an unknown release'}, and {server} read it."
    )
    if saved and used and int(saved[1]) < int(used[1]):
        return [f"{text} Objects may have that release's API versions and defaults."]
    return [
        f"{text} An object that lost a newer field is a gap, unless the field was false or 0, or "
        "in a CRD. KBACKUP_SANDBOX_BIN can name a folder with the cluster's own kube-apiserver."
    ]


def identity_of(snapshot: Snapshot) -> str:
    """Return the UID of kube-system, by which every backup tells its cluster, or else ""."""
    for value in snapshot.under("namespaces/kube-system"):
        with suppress(MalformedError):
            if head_of(value).name == "kube-system":
                return uid_of(value)
    return ""


def time_of(snapshot: Snapshot) -> datetime | None:
    """Return the time of the last write.

    Leases are renewed every few seconds, so it is near the end.
    """
    times: list[datetime] = []
    for value in snapshot.readable(snapshot.keys.newest(_NEWEST_KEYS)):
        with suppress(MalformedError):
            times += times_of(value)
    # A client may set any time in managedFields.
    return max((time for time in times if time <= now()), default=None)
