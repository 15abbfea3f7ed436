"""Nodes' names and addresses."""

from __future__ import annotations

import _socket  # `socket` takes longer to load than all that a hook does with it
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache

from jobreaper.kernel import children, proc

_RESOLVER_PATIENCE = 2.0


def is_among(node: str, nodes: Iterable[str]) -> bool:
    """Schedulers and the kernel differ on whether a name has its domain."""
    name = node.lower()
    for other in map(str.lower, nodes):
        if other == name or other.startswith(f"{name}.") or name.startswith(f"{other}."):
            return True
    return False


@cache
def own_addresses() -> tuple[str, ...]:
    """Of every interface but the loopback: a job's ssh may leave by any of them."""
    import socket

    found = []
    with suppress(OSError), open("/proc/net/fib_trie", encoding="ascii") as routes:
        found += re.findall(r"([\d.]+)\n\s+/32 host LOCAL", routes.read())
    with suppress(OSError):
        for line in proc.read_table("/proc/net/if_inet6").decode().splitlines():
            found.append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(line.split()[0])))
    return tuple(address for address in dict.fromkeys(found) if not _is_loopback(address))


def is_local(address: str) -> bool:
    return _is_loopback(address) or address in own_addresses()


def addresses_of(nodes: Sequence[str]) -> set[str]:
    """As many as the resolver gives in time."""
    import socket
    import time

    def resolve() -> Iterator[str]:
        deadline = time.monotonic() + _RESOLVER_PATIENCE
        for node in nodes:
            with suppress(OSError, UnicodeError):
                yield from (str(entry[4][0]) for entry in socket.getaddrinfo(node, None))
            if time.monotonic() > deadline:
                return

    found: set[str] = set()
    with suppress(OSError):
        for address in children.stream(_RESOLVER_PATIENCE, resolve):
            found.add(address)
    return found


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


def is_served(path: str) -> bool:
    """Whether a process still listens there, even one that is stopped."""
    with closing(_socket.socket(_socket.AF_UNIX)) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except BlockingIOError:  # its backlog is full
            pass
    return True
