"""The cgroup v2 tree. Paths are as /proc/PID/cgroup gives them."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache

from jobreaper.kernel import proc


@cache
def _mount() -> str | None:
    for line in _lines("/proc/self/mountinfo"):
        fields, _, source = line.partition(" - ")
        # A mount of only a part of the tree would not match /proc's paths.
        if source.startswith("cgroup2 ") and fields.split()[3] == "/":
            folder = fields.split()[4]
            if os.path.exists(f"{folder}/cgroup.procs"):
                return folder
    return None


def _lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\n")[:-1]


def available() -> bool:
    return _mount() is not None


def enclose(pid: int, name: str) -> str:
    """Moves a process to a new cgroup below its own, so that its limits still hold.

    Returns the path, or "" where that cannot be done.
    """
    parent = proc.cgroup_of(pid)
    if not available() or not parent or ".." in parent.split("/"):
        return ""
    path = os.path.join(parent, name)
    try:
        os.mkdir(f"{_mount()}{path}")
        os.chmod(f"{_mount()}{path}", 0o755)  # runtimes read their limits here, whatever our umask
        _write(path, "cgroup.procs", str(pid))
    except OSError:
        remove(path)
        return ""
    return path


def members(path: str) -> list[int]:
    """Every process in the cgroup or below it. One that has vanished is empty."""
    pids: list[int] = []
    for folder in _folders(path):
        with suppress(OSError):
            pids += map(int, _lines(f"{folder}/cgroup.procs"))
    return [pid for pid in pids if pid]  # 0 stands for one in another pid namespace


def oom_kills(path: str) -> int | None:
    """None where the cgroup has no memory controller."""
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, _lines(f"{_mount()}{path}/memory.events")))["oom_kill"])
    return None


def kill(path: str) -> None:
    """Kills all in it at a stroke, where the kernel can (5.14 and later)."""
    with suppress(OSError):
        _write(path, "cgroup.kill", "1")


def remove(path: str) -> bool:
    """One that still holds a process stays."""
    try:
        for folder in reversed(_folders(path)):
            os.rmdir(folder)
    except OSError:
        return False
    return True


def _folders(path: str) -> list[str]:
    if not available() or not path.strip("/"):
        return []
    return [folder for folder, _, _ in os.walk(f"{_mount()}{path}")]


def _write(path: str, control: str, value: str) -> None:
    if not available() or not path.strip("/"):
        raise FileNotFoundError(path)
    descriptor = os.open(f"{_mount()}{path}/{control}", os.O_WRONLY)
    try:
        os.write(descriptor, value.encode())
    finally:
        os.close(descriptor)
