"""Wait for a folder to go, using no CPU meanwhile."""

from __future__ import annotations

import fcntl
import os
import signal

_LOOK_AGAIN = 60.0  # the kernel hears nothing of what another NFS client does


def await_removal(path: str, handle: int) -> None:
    """`handle` is open on the folder, so that a new one of its name cannot pass for it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
    parent = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        fcntl.fcntl(parent, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_RENAME | fcntl.DN_MULTISHOT)
        while os.path.samestat(os.stat(path), os.fstat(handle)):
            signal.sigtimedwait([signal.SIGIO], _LOOK_AGAIN)
    except FileNotFoundError:
        pass
    finally:
        os.close(parent)
