"""Choosing a proxy from the environment by Go's rules, which are kubectl's.

Python's own rules differ: they know no ports, ranges or `*.domain`, and read system settings.
"""

import ipaddress
import os

from urllib3.util import parse_url

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def proxy_from_environment(address: str) -> str | None:
    url = parse_url(address)
    host = (url.host or "").strip("[]")
    port = str(url.port or (443 if url.scheme == "https" else 80))
    entries = (entry.strip().lower() for entry in _variable("NO_PROXY").split(","))
    if is_loopback(host) or any(_exempts(entry, host, port) for entry in entries):
        return None
    return _variable(f"{url.scheme}_PROXY".upper()) or None


def is_loopback(host: str) -> bool:
    address = _as_address(host.strip("[]"))
    return address.is_loopback if address else host == "localhost"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _exempts(entry: str, host: str, port: str) -> bool:
    if entry == "*":
        return True
    address = _as_address(host)
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    name, only_port = _without_port(entry)
    if not name or only_port not in ("", port):
        return False
    if address or _as_address(name):
        return address == _as_address(name)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _without_port(entry: str) -> tuple[str, str]:
    if entry.count(":") != 1 and "]:" not in entry:
        return entry, ""
    name, _, port = entry.rpartition(":")
    return name.strip("[]"), port


def _as_address(text: str) -> _Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
