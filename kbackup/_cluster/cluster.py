"""The public handle on a cluster."""

import copy
import dataclasses
import enum
import inspect
import os
from typing import Any, NoReturn, Self

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.schema import OneOrMany, listed
from kbackup._calls.public import public
from kbackup._cluster.client import Client
from kbackup._cluster.connection import ApiClientConnection, Connection, KubeconfigConnection
from kbackup._cluster.kubeconfig import choose_context
from kbackup._cluster.transport import Transport

# Hides the latency of a distant server, yet takes a small share of its default 600 seats.
DEFAULT_CONCURRENCY = 32
# Just over the server's own limit on a request, so that its explanation arrives first.
DEFAULT_TIMEOUT = 70


class Naming(enum.Enum):
    """How deliberately a cluster was chosen."""

    NONE = enum.auto()
    """The cluster is whichever the current context happens to be."""
    CLUSTER = enum.auto()
    """The cluster was chosen by a kubeconfig, by a Cluster, or by running in one of its Pods."""
    CONTEXT = enum.auto()


class Cluster:
    """A cluster and the credentials for it. Nothing is sent until it is used.

    By default it is the cluster that kubectl would use, or else the one that this Pod runs in.
    It is safe to share between threads. Leaving `with` closes its connections.
    """

    @public
    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        *,
        as_user: str | None = None,
        as_groups: OneOrMany | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        qps: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        """Choose a cluster as kubectl does.

        Example:
            with kbackup.Cluster(context="prod", qps=50) as cluster:
                kbackup.backup(store, cluster=cluster)

        Args:
            kubeconfig: A kubeconfig file. By default $KUBECONFIG, or ~/.kube/config.
            context: One of its contexts. By default the current one.
            as_user: A user to impersonate, in place of any that the context impersonates.
            as_groups: The groups to impersonate with that user.
            timeout: The seconds that each request waits for data.
        """
        if "" in (kubeconfig, context):
            raise UsageError("The context or the kubeconfig is empty. Is a variable unset?")
        groups = [*listed(as_groups)]
        if "" in (as_user, *groups) or (groups and as_user is None):
            raise UsageError("To impersonate, name a user, and leave no group empty.")
        chosen = choose_context(kubeconfig, context)
        if as_user:
            own = {name: v for name, v in chosen.user.items() if name.partition("-")[0] != "as"}
            chosen = dataclasses.replace(chosen, user=own | {"as": as_user, "as-groups": groups})
        self._connect(KubeconfigConnection(chosen), concurrency, qps, timeout)
        self._files = [os.path.abspath(path) for path in chosen.files if path.exists()]
        self._naming = Naming.CONTEXT if context else Naming.CLUSTER
        self._flags = (
            ["--kubeconfig", os.path.abspath(expand_path(kubeconfig))] if kubeconfig else []
        )
        self._is_bare = not (kubeconfig or context)
        if self.name != "in-cluster":
            self._flags += ["--context", self.name]
        if as_user:
            self._flags += [f"--as={as_user}", *(f"--as-group={group}" for group in groups)]

    @classmethod
    @public
    def from_api_client(
        cls,
        client: Any,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        qps: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Self:
        """Use the address and credentials of a `kubernetes.client.ApiClient`.

        Example:
            cluster = kbackup.Cluster.from_api_client(kubernetes.config.new_client_from_config())

        Args:
            client: The ApiClient. Its own connections are neither used nor closed.
            timeout: The seconds that each request waits for data.
        """
        if not hasattr(client, "rest_client"):
            raise UsageError(f"Expected a kubernetes ApiClient, not {type(client).__name__}.")
        cluster = cls.__new__(cls)
        cluster._connect(ApiClientConnection(client), concurrency, qps, timeout)
        cluster._naming, cluster._flags, cluster._files = Naming.CLUSTER, [], []
        cluster._is_bare = False
        return cluster

    def _connect(
        self, connection: Connection, concurrency: int, qps: float | None, timeout: float
    ) -> None:
        if not (concurrency >= 1 and timeout > 0 and (qps is None or qps > 0)):
            raise UsageError("Concurrency, qps and timeout must be greater than zero.")
        self._client = Client(Transport(connection, concurrency, qps, timeout))

    @property
    def name(self) -> str:
        """The kubeconfig context."""
        return self._client.transport.connection.name

    @property
    def server(self) -> str:
        """The API server's address."""
        return self._client.transport.connection.server

    @public
    def close(self) -> None:
        """Close the connections. A later call, such as `Report.undo`, opens new ones.

        Example:
            cluster.close()
        """
        self._client.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A Cluster holds credentials, and cannot be pickled. Pass its kubeconfig and context, "
            "and make the Cluster in the other process."
        )

    def __repr__(self) -> str:
        return f"<Cluster {self.name!r} at {self.server}>"


# A notebook's tooltip shows a class's own docstring, and not that of its __init__.
if Cluster.__doc__ and Cluster.__init__.__doc__:
    _options = Cluster.__init__.__doc__.partition("\n")[2]
    Cluster.__doc__ = f"{inspect.cleandoc(Cluster.__doc__)}\n{_options}"


def by_default(cluster: Cluster) -> Cluster:
    """Return the cluster as one that was not named, unless its own arguments or its Pod name it."""
    if cluster._is_bare and cluster.name != "in-cluster":
        cluster = copy.copy(cluster)
        cluster._naming = Naming.NONE
    return cluster


def or_current(cluster: Cluster | None) -> Cluster:
    """Return the cluster, or else that of the current context."""
    check_cluster(cluster)
    return cluster or by_default(Cluster())


def naming_of(cluster: Cluster) -> Naming:
    return cluster._naming


def check_cluster(cluster: object) -> None:
    if cluster is not None and not isinstance(cluster, Cluster):
        raise UsageError(f"Expected a kbackup.Cluster, not {type(cluster).__name__}.")


def client_of(cluster: Cluster | None) -> Client:
    return or_current(cluster)._client


def flags_of(cluster: Cluster) -> list[str]:
    """Return the command-line options that choose the same cluster."""
    return cluster._flags


def command_for(cluster: Cluster, words: list[str]) -> list[str]:
    """Make a command choose the same cluster in a shell that has another KUBECONFIG.

    Many kubeconfigs give their contexts the same name.
    """
    flags, files = cluster._flags, cluster._files
    if cluster.name == "in-cluster" or "--kubeconfig" in flags:
        return [*words, *flags]
    if not files:  # An ApiClient has no context to name.
        return [*words, "--context", "CONTEXT"]
    if len(files) == 1:
        return [*words, "--kubeconfig", *files, *flags]
    return ["env", f"KUBECONFIG={os.pathsep.join(files)}", *words, *flags]
