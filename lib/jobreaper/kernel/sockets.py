"""Unix sockets that other programs serve."""

from __future__ import annotations

import _socket  # `socket` takes longer to load than all that a hook does with it
from contextlib import closing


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
