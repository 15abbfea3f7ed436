"""Unix sockets that other programs serve."""

from __future__ import annotations


def is_served(path: str) -> bool:
    """Whether a process still listens there, even one that is stopped."""
    import socket

    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except BlockingIOError:  # its backlog is full
            pass
    return True
