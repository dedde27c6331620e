"""Fitting a mover's requests and limits to a namespace's LimitRanges and quotas."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.quantities import parse_quantity
from kbackup._kube.quotas import PodCost, resource_name
from kbackup._kube.types.constants import LIMIT_RANGES, QUOTAS
from kbackup._volumes.mover_patch import container_of
from kbackup._volumes.objects import listed_if_allowed

_MI = 2**20
_ANY = Decimal("Infinity")


class _Need(NamedTuple):
    """What a mover wants of one resource, in units of which `size` is the amount."""

    suffix: str
    size: Decimal
    request: int
    limit: int
    worth_waiting_for: int
    """The limit below which a mover waits for another mover to end."""
    least: int


_NEEDS = {
    "cpu": _Need("m", Decimal("0.001"), request=100, limit=1000, worth_waiting_for=250, least=10),
    "memory": _Need("Mi", Decimal(_MI), request=128, limit=1024, worth_waiting_for=512, least=64),
}


@dataclass(frozen=True)
class Room:
    """What a namespace lets a Pod ask for, as far as the caller may see."""

    ranges: list[Manifest]
    quotas: list[Manifest]

    @classmethod
    def of(cls, client: Client, namespace: str) -> "Room":
        return cls(*(listed_if_allowed(client, t, namespace) or [] for t in (LIMIT_RANGES, QUOTAS)))

    def fit(
        self, pod: Manifest, *, is_alone: bool, with_limits: bool, is_frugal: bool = False
    ) -> None:
        """Give the mover the requests and limits that no patch has given it.

        A frugal one requests no more than the namespace demands.
        """
        container = container_of(pod)
        given = container.get("resources") or {}
        requests, limits = dict(given.get("requests") or {}), dict(given.get("limits") or {})
        # Which quotas apply depends on its having requests at all.
        container["resources"] = {"requests": {"cpu": "1m"}}
        free = self._free(pod)
        for name, need in _NEEDS.items():
            least = need.least if is_alone else need.worth_waiting_for
            asked = (parse_quantity(amounts.get(name)) for amounts in (requests, limits))
            if is_frugal:
                free[f"requests.{name}"] = Decimal(0)
            request, limit = self._amounts(name, free, least, with_limits, *asked)
            requests.setdefault(name, _text(request, need))
            if limit is not None:
                limits.setdefault(name, _text(limit, need))
        container["resources"] = given | {"requests": requests, "limits": limits}
        _tell_go(container)

    def never_has_room_for(self, pod: Manifest) -> bool:
        """Return whether a quota would refuse the Pod even in an empty namespace."""
        cost = _cost(pod).amounts | {"count/jobs.batch": 1, "secrets": 1, "count/secrets": 1}
        return any(hard < cost.get(name, 0) for name, hard, _ in self._quota_lines(pod))

    def _amounts(
        self,
        name: str,
        free: dict[str, Decimal],
        least: int,
        with_limits: bool,
        request: Decimal | None,
        limit: Decimal | None,
    ) -> tuple[Decimal, Decimal | None]:
        need = _NEEDS[name]
        lowest = max(self._bounds("min", name), default=Decimal(0))
        highest = min(self._bounds("max", name), default=_ANY)
        ratio = min(self._bounds("maxLimitRequestRatio", name), default=_ANY)
        # A default limit is meant for any Pod, and can be far too low for restic.
        defaults = self._bounds("default", name)
        free_request, free_limit = (free.get(f"{k}.{name}", _ANY) for k in ("requests", "limits"))
        is_demanded = with_limits or bool(defaults) or min(highest, ratio, free_limit) < _ANY
        if limit is None and is_demanded:
            by_ratio = _ANY if ratio == _ANY else (request or free_request) * ratio
            limit = min(max([need.limit * need.size, *defaults]), free_limit, by_ratio)
            limit = limit // need.size * need.size
            limit = min(max(limit, least * need.size, lowest, request or lowest), highest)
        if request is None:
            by_ratio = math.ceil((limit or 0) / ratio / need.size) * need.size
            wanted = min(need.request * need.size, free_request) // need.size * need.size
            request = min(max(wanted, lowest, by_ratio), _ANY if limit is None else limit)
        return request, limit

    def _bounds(self, field: str, name: str) -> list[Decimal]:
        limits = each(self.ranges, "spec", "limits")
        found = (dig(x, field, name) for x in limits if x.get("type") in ("Container", "Pod"))
        return [amount for amount in map(parse_quantity, found) if amount is not None]

    def _free(self, pod: Manifest) -> dict[str, Decimal]:
        free: dict[str, Decimal] = {}
        for name, hard, used in self._quota_lines(pod):
            free[name] = min(free.get(name, _ANY), max(hard - used, Decimal(0)))
        return free

    def _quota_lines(self, pod: Manifest) -> Iterator[tuple[str, Decimal, Decimal]]:
        """Yield each resource that a quota limits for this Pod, with its limit and its usage."""
        for quota in filter(_cost(pod).is_in_scope_of, self.quotas):
            for name, hard in (dig(quota, "spec", "hard") or {}).items():
                used = parse_quantity(dig(quota, "status", "used", name)) or Decimal(0)
                yield resource_name(name), parse_quantity(hard) or Decimal(0), used


def _cost(pod: Manifest) -> PodCost:
    return PodCost(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": ""}, "spec": pod["spec"]}
    )


def _text(amount: Decimal, need: _Need) -> str:
    units = amount / need.size
    return f"{int(units)}{need.suffix}" if units == int(units) else f"{amount:f}"


def _tell_go(container: Manifest) -> None:
    """Set GOMEMLIMIT and GOMAXPROCS from the container's limits.

    Go knows nothing of limits, so restic would let garbage grow, and fill buffers for each core.
    """
    limits = container["resources"]["limits"]
    cpu, memory = (parse_quantity(limits.get(name)) for name in ("cpu", "memory"))
    variables, cores = {}, [math.ceil(cpu)] if cpu else []
    if memory:
        variables["GOMEMLIMIT"] = str(int(memory * 3 / 4))
        cores.append(max(1, int(memory / (256 * _MI))))
    if cores:
        variables["GOMAXPROCS"] = str(min(cores))
    own = {variable["name"] for variable in each(container, "env")}
    added = [{"name": name, "value": value} for name, value in variables.items() if name not in own]
    container["env"] = [*each(container, "env"), *added]
