"""Ports of this host, and the processes behind them."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from mlconform.hardware.processes import Residence, descends_from

# They only pass connections on, so the server may be any process. Linux keeps 15 characters of a name.
_FORWARDERS = (
    *("docker-proxy", "rootlessport", "rootlesskit", "slirp4netns", "pasta", "conmon", "systemd", "kubectl"),
    *("ssh", "socat", "nginx", "haproxy", "envoy", "caddy", "traefik", "apache2", "httpd", "litellm"),
    *("sglang::router", "vllm-router"),
)


class Listener(NamedTuple):
    address: str
    pid: int | None  # `None` for another user's process.


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def open_at(port: int) -> str | None:
    """The loopback address, as a URL spells it, at which something takes connections."""
    return next((host for host in ("127.0.0.1", "[::1]") if _is_open(host.strip("[]"), port)), None)


def listeners(port: int, addresses: set[str]) -> list[Listener]:
    """Those that a connection to one of these addresses may reach."""
    return [
        Listener(each.laddr.ip, each.pid)
        for each in psutil.net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port
        if each.laddr.ip.removeprefix("::ffff:") in (*addresses, "0.0.0.0", "::")
    ]


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def name_of(pid: int | None) -> str:
    with suppress(psutil.Error):
        if pid:
            return f"{psutil.Process(pid).name()} (pid {pid})"
    return "a process of another user"


def hides_its_files(is_chosen: Callable[[int], bool]) -> bool:
    """Whether a chosen process is another user's, as under sudo or in a container, and so shows no ports."""
    for process in psutil.process_iter():
        try:
            if is_chosen(process.pid) and process.status() != psutil.STATUS_ZOMBIE:
                process.cwd()
        except psutil.AccessDenied:
            return True
        except psutil.Error:
            continue
    return False


def local_addresses(url: str) -> set[str]:
    """Those of this host that the URL names."""
    own = {each.address.partition("%")[0] for found in psutil.net_if_addrs().values() for each in found}
    with suppress(OSError, UnicodeError):
        named = {str(info[4][0]) for info in socket.getaddrinfo(urlsplit(url).hostname, None)}
        # A connection to "any address", which servers print as theirs, goes to loopback.
        named = {{"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address) for address in named}
        return {address for address in named if address in own or is_loopback(address)}
    return set()


def is_closed_here(url: str) -> bool:
    """Whether it names this host, and nothing takes connections there."""
    addresses = local_addresses(url)
    return bool(addresses) and not any(_is_open(address, _port_of(url)) for address in addresses)


def behind(url: str) -> Residence:
    """Tells the processes of the server at this address: whichever listens there, and its descendants."""
    port, addresses = _port_of(url), local_addresses(url)
    pids = [each.pid for each in listeners(port, addresses)] if addresses else []
    traced = {_eldest(pid, port) for pid in pids if pid and not name_of(pid).startswith(_FORWARDERS)}
    return lambda pid: descends_from(pid, traced) if traced else None


def _is_open(address: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((address, port), timeout=5):
        return True
    return False


def _port_of(url: str) -> int:
    parts = urlsplit(url)
    return parts.port or (443 if parts.scheme == "https" else 80)


def _eldest(pid: int, port: int) -> int:
    """Workers inherit their server's socket, and Linux may name any one of them."""
    with suppress(psutil.Error):
        for parent in psutil.Process(pid).parents():
            sockets = parent.net_connections("tcp")
            if not any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in sockets):
                break
            pid = parent.pid
    return pid
