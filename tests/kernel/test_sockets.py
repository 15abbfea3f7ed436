import os
import socket

import pytest

from jobreaper.kernel import sockets
from jobreaper.kernel.sockets import Socket


def name_of(end):
    return os.readlink(f"/proc/self/fd/{end.fileno()}")


@pytest.mark.parametrize("kind", ["unix", "tcp", "tcp on both stacks"])
def test_a_connection_is_followed_from_its_listener_to_its_client(kind, tmp_path):
    if kind == "unix":
        address = target = f"{tmp_path}/a b\nc"
        listener = socket.create_server(address, family=socket.AF_UNIX)
    else:
        if kind != "tcp" and not socket.has_dualstack_ipv6():
            pytest.skip("no IPv6")
        host, family = (
            ("127.0.0.1", socket.AF_INET)
            if kind == "tcp"
            else ("::ffff:127.0.0.1", socket.AF_INET6)
        )
        listener = socket.create_server((host, 0), family=family, dualstack_ipv6=kind != "tcp")
        target = ("127.0.0.1", listener.getsockname()[1])
        address = f"tcp:{target[1]}"
    with listener, socket.socket(socket.AF_UNIX if kind == "unix" else socket.AF_INET) as client:
        client.connect(target)
        with listener.accept()[0] as accepted:
            table = sockets.table()
            assert table[name_of(listener)] == Socket(address, is_listening=True)
            assert table[name_of(accepted)] == Socket(address, peer=name_of(client))
