"""Who serves a FUSE mount, whether its server has gone, and detaching it.

Root never walks a path of the owner's here: whatever touches a mount runs with her rights.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile

from jobreaper.kernel import accounts, clock, proc
from jobreaper.kernel.proc import Mount
from jobreaper.model import Process

_DEVICE = "/dev/fuse"
_PATIENCE = 2.0
# They are setuid, and so are never looked for in her PATH.
_UNMOUNTERS = [f"{top}/bin/fusermount{n}" for n in ("3", "") for top in ("/usr", "", "/usr/local")]


def servers(processes: Iterable[Process]) -> dict[int, set[str]]:
    """By pid, the devices that it serves, as `0:52`. Older kernels do not tell which.

    A user may hold millions of descriptors, so it gives those that it has found in time.
    """
    found: dict[int, set[str]] = {}
    deadline = clock.now() + _PATIENCE
    for process in takewhile(lambda _: clock.now() < deadline, processes):
        folder = f"/proc/{process.pid}"
        with suppress(OSError):
            for name in os.listdir(f"{folder}/fd"):
                with suppress(FileNotFoundError):
                    if os.readlink(f"{folder}/fd/{name}") == _DEVICE:
                        info = proc.read_file(f"{folder}/fdinfo/{name}").decode()
                        numbers = re.findall(r"(?m)^fuse_connection:\s*(\d+)", info)
                        found.setdefault(process.pid, set()).update(f"0:{n}" for n in numbers)
    return found


def become_its_owner(mount: Mount, uid: int) -> None:
    """FUSE answers only the very uid and gid that mounted it. Call it in a child."""
    if os.geteuid() == 0:
        options = dict(each.partition("=")[::2] for each in mount.options.split(","))
        accounts.become_in_group(uid, int(options["group_id"]))


def is_dead(mount: Mount) -> bool:
    """A dead mount says so at once, but a hung one blocks. Call it in a child, as its owner."""
    with suppress(OSError):
        handle = os.open(mount.path, os.O_PATH | os.O_NOFOLLOW)
        try:
            if f"\nmnt_id:\t{mount.id}\n".encode() in proc.read_file(f"/proc/self/fdinfo/{handle}"):
                os.fstatvfs(handle)
        except OSError as error:
            return error.errno == errno.ENOTCONN
        finally:
            os.close(handle)
    return False


def detach(mount: Mount) -> None:
    """As its owner would, and with her rights. Raises OSError."""
    program = next(filter(os.path.exists, _UNMOUNTERS), _UNMOUNTERS[0])
    os.waitpid(os.posix_spawn(program, [program, "-u", "-z", "--", mount.path], {}), 0)
