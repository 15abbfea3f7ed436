"""Whether a FUSE mount's server has gone, and detaching it.

Root never walks a path of the owner's here: whatever touches a mount runs with her rights.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from jobreaper.kernel import accounts, proc
from jobreaper.kernel.proc import Mount

# They are setuid, and so are never looked for in her PATH.
_UNMOUNTERS = [f"{top}/bin/fusermount{n}" for n in ("3", "") for top in ("/usr", "", "/usr/local")]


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
