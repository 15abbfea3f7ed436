"""The processes that serve a container. Pure.

They are known by name, which a user can give to any process. So a name ties nothing to a job: it
only changes the order of the signals, and what stays with a process that is exempt already.
"""

from __future__ import annotations

from collections.abc import Collection

from jobreaper.model import Exemption, Process, ProcessId, Verdict, eldest_first

# podman's. Once its container has gone, one has podman clean up, and then exits.
CONMON = frozenset(("conmon", "conmonrs"))
# A container runs below these, and they pass signals on to it. The last three are Apptainer's.
MONITORS = CONMON | {"starter", "starter-suid", "appinit"}
NETWORK_HELPERS = frozenset(
    ("slirp4netns", "pasta", "pasta.avx2", "passt", "passt.avx2", "rootlessport", "aardvark-dns")
)
_PAUSE = ("podman pause", "catatonit")


def is_helper(process: Process, parent: Process | None) -> bool:
    """A catatonit below a monitor is no pause process, but a pod's own container."""
    is_pause = process.name in _PAUSE and not (parent and parent.name in MONITORS)
    return is_pause or process.name in NETWORK_HELPERS


def is_cleaning_up(process: Process, parent: Process | None) -> bool:
    """The `podman container cleanup` that conmon runs."""
    return process.name == "podman" and parent is not None and parent.name in CONMON


def kept_for_exempt(leftovers: Collection[Verdict]) -> dict[ProcessId, Exemption]:
    """The monitors above each exempt process, and the helpers of its job.

    Without its container's first process, the kernel would kill it.
    """
    by_pid = {each.process.pid: each for each in leftovers}
    exempt_below = {pid: pid for pid, each in by_pid.items() if each.exemption}
    kept, by_job = {}, {}
    for process in sorted((each.process for each in leftovers), key=eldest_first, reverse=True):
        if exempt := exempt_below.get(process.pid):
            exempt_below.setdefault(process.ppid, exempt)
            if process.name in MONITORS:
                kept[process.id] = Exemption(f"pid {exempt} needs its container")
                by_job[by_pid[process.pid].job.identity] = kept[process.id]
    for each in leftovers:
        parent = by_pid.get(each.process.ppid)
        if each.job.identity in by_job and is_helper(each.process, parent and parent.process):
            kept[each.process.id] = by_job[each.job.identity]
    return kept
