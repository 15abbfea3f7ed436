"""The processes that serve a container. Pure.

They are known by name, which a user can give to any process. So a name ties nothing to a job: it
only changes the order of the signals, and what stays with a process that is exempt already.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping

from jobreaper.model import Exemption, Process, ProcessId, eldest_first

# podman's. Once its container has gone, one has podman clean up, and then exits.
CONMON = frozenset(("conmon", "conmonrs"))
# A container runs below these, and they pass signals on to it. The last three are Apptainer's.
MONITORS = CONMON | {"starter", "starter-suid", "appinit"}
NETWORK_HELPERS = frozenset(
    ("slirp4netns", "pasta", "pasta.avx2", "passt", "passt.avx2", "rootlessport", "aardvark-dns")
)
_PAUSE = ("podman pause", "catatonit")

NEEDED_OUTSIDE = Exemption("a container of hers outside the job may need it")


def is_helper(process: Process, parent: Process | None) -> bool:
    """A catatonit below a monitor is no pause process, but a pod's own container."""
    is_pause = process.name in _PAUSE and not (parent and parent.name in MONITORS)
    return is_pause or process.name in NETWORK_HELPERS


def is_cleaning_up(process: Process, parent: Process | None) -> bool:
    """The `podman container cleanup` that conmon runs."""
    return process.name == "podman" and parent is not None and parent.name in CONMON


def kept_for_exempt(
    whose: Mapping[Process, Hashable], exempt: Collection[int]
) -> dict[ProcessId, Exemption]:
    """The monitors above each of the `exempt` pids, and the helpers of the same job or user.

    Without its container's first process, the kernel would kill it.
    """
    by_pid = {process.pid: process for process in whose}
    exempt_below = {pid: pid for pid in exempt}
    kept, for_helpers = {}, {}
    for process in sorted(whose, key=eldest_first, reverse=True):
        if pid := exempt_below.get(process.pid):
            exempt_below.setdefault(process.ppid, pid)
            if process.name in MONITORS:
                kept[process.id] = Exemption(f"pid {pid} needs its container")
                for_helpers[whose[process]] = kept[process.id]
    for process, owner in whose.items():
        if owner in for_helpers and is_helper(process, by_pid.get(process.ppid)):
            kept[process.id] = for_helpers[owner]
    return kept
