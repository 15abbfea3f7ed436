"""The unix and TCP sockets of this node: which listen, and which are connected to each other.

A socket is named as the links in /proc/PID/fd name it, such as `socket:[1234]`.
"""

from __future__ import annotations

import _socket  # `socket` takes longer to load than all that a hook does with it
import os
import struct
from collections.abc import Iterator
from contextlib import closing, suppress

from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple

SOCKET = "socket:"
PIPE = "pipe:"

# See sock_diag(7). /proc/net/unix does not tell a socket's peer.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_ERROR, _DONE = 2, 3
_SHOW_NAME_AND_PEER = 0x5
_NAME, _PEER = 0, 2
_ESTABLISHED, _LISTENING = 1, 10
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence, port
_REQUEST = struct.Struct("=B3xI4xI8x")  # family, states, what to show
_REPLY = struct.Struct("=2xBxI8x")  # state, inode
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_BUFFER = 1 << 16
_IPV4_IN_IPV6 = "".join(f"{word:08X}" for word in struct.unpack("=3I", bytes(10) + b"\xff\xff"))


class Socket(NamedTuple):
    address: str  # a path, or `tcp:PORT`; an accepted socket has that of its listener
    is_listening: bool = False
    peer: str = ""  # the other end, if that is on this node


def table() -> dict[str, Socket]:
    """Of our own network namespace. Raises OSError."""
    return dict([*_unix(), *_tcp()])


def streams(pid: int) -> tuple[str, ...]:
    """What its standard input, output and error are. Each is empty if closed or not known."""
    found = ["", "", ""]
    for number in range(len(found)):
        with suppress(OSError):
            found[number] = os.readlink(f"/proc/{pid}/fd/{number}")
    return tuple(found)


def _name(inode: int | str) -> str:
    return f"{SOCKET}[{inode}]"


def _unix() -> Iterator[tuple[str, Socket]]:
    for reply in _unix_replies():
        state, inode = _REPLY.unpack_from(reply)
        attributes = dict(_parts(reply[_REPLY.size :], _ATTRIBUTE))
        (peer,) = struct.unpack("=I", attributes.get(_PEER, bytes(4)))
        address = os.fsdecode(attributes.get(_NAME, b"").rstrip(b"\0"))
        yield _name(inode), Socket(address, state == _LISTENING, _name(peer) if peer else "")


def _unix_replies() -> Iterator[bytes]:
    states = 1 << _ESTABLISHED | 1 << _LISTENING
    request = _REQUEST.pack(_socket.AF_UNIX, states, _SHOW_NAME_AND_PEER)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 1, 0)
    with closing(_socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _NETLINK_SOCK_DIAG)) as link:
        link.send(header + request)
        while True:
            for kind, body in _parts(link.recv(_BUFFER), _HEADER):
                if kind not in (_ERROR, _DONE):
                    yield body
                elif error := -struct.unpack_from("=i", body)[0]:
                    raise OSError(error, f"the kernel lists no unix sockets: {os.strerror(error)}")
                else:
                    return


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages, or their attributes: the type and the body of each."""
    offset = 0
    while offset < len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += (length + 3) & ~3


def _tcp() -> Iterator[tuple[str, Socket]]:
    rows = []
    for path in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(FileNotFoundError):  # a kernel without IPv6
            text = proc.read_table(path).decode().replace(f" {_IPV4_IN_IPV6}", " ")
            rows += [line.split() for line in text.splitlines()[1:]]
    inodes = {(row[1], row[2]): row[9] for row in rows if int(row[3], 16) == _ESTABLISHED}
    for _, local, remote, state, _, _, _, _, _, inode, *_ in rows:
        peer = int(inodes.get((remote, local), 0))
        address = f"tcp:{int(local.partition(':')[2], 16)}"
        yield (
            _name(inode),
            Socket(address, int(state, 16) == _LISTENING, _name(peer) if peer else ""),
        )
