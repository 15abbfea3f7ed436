"""The cgroup v2 tree, and a look into the v1 freezer's. Paths are as `Process` has them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from jobreaper.kernel import proc
from jobreaper.model import CGROUP_PREFIX, FREEZER, Permit


@cache
def _mount(tree: str) -> str | None:
    for line in _lines("/proc/self/mountinfo"):
        fields, _, source = line.partition(" - ")
        is_freezer = source.startswith("cgroup ") and "freezer" in source.split()[-1].split(",")
        is_wanted = is_freezer if tree == FREEZER else source.startswith("cgroup2 ")
        # A mount of only a part of the tree would not match /proc's paths.
        if is_wanted and fields.split()[3] == "/":
            folder = fields.split()[4]
            if os.path.exists(f"{folder}/cgroup.procs"):
                return folder
    return None


def _folder(path: str) -> str:
    """Empty for the top of a tree, and where the tree is not mounted."""
    tree, _, below = path.partition("/")
    mount = _mount(tree) if below else None
    return f"{mount}/{below}" if mount else ""


def _lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\n")[:-1]


def available() -> bool:
    return _mount("") is not None


def is_freezer_used() -> bool:
    """Whether the v1 freezer's tree has any cgroup but its top, mounted here or not."""
    try:
        row = proc.read_file("/proc/cgroups").partition(b"\nfreezer\t")[2]
    except OSError:
        return True
    tree, cgroups = row.split()[:2] or (b"0", b"0")
    return tree != b"0" and cgroups != b"1"


def enclose(pid: int, name: str) -> str:
    """Moves a process to a new cgroup. Returns the path, or "" where that cannot be done."""
    path = make_below(pid, name)
    return path if path and move(pid, path) else ""


def make_below(pid: int, name: str, *, nested: bool = True) -> str:
    """Below the process's own, so that its limits still hold. Empty where that cannot be done.

    Unless `nested`, it lies outside those that we have made, which set no limits. A daemon that a
    job or a login has restarted is inside one of those, and starts jobs that are not part of it.
    """
    parent = proc.cgroup_of(pid)
    if parent and not nested:
        parent = parent.partition(f"/{CGROUP_PREFIX}")[0] or "/"
    if not available() or not parent or ".." in parent.split("/"):
        return ""
    path = os.path.join(parent, name)
    try:
        with suppress(FileExistsError):  # a start of this same attempt has died
            os.mkdir(_folder(path))
        os.chmod(_folder(path), 0o755)  # runtimes read their limits here, whatever our umask
    except OSError:
        return ""
    return path


def move(pid: int, path: str) -> bool:
    """Into a new cgroup, which goes if that fails. The kernel may take some 15 ms."""
    try:
        _write(path, "cgroup.procs", str(pid))
    except OSError:
        remove(path)
        return False
    return True


def undo(pid: int, path: str) -> None:
    """Moves the process up out of a cgroup that we have just made, and removes that."""
    with suppress(OSError):
        if pid in direct_members(path):
            _write(path, "../cgroup.procs", str(pid))
    remove(path)


def members(path: str) -> list[int]:
    """Every process in the cgroup or below it. One that has vanished is empty."""
    return [pid for folder in _folders(path) for pid in _members_in(folder)]


def direct_members(path: str) -> list[int]:
    return _members_in(folder) if (folder := _folder(path)) else []


def _members_in(folder: str) -> list[int]:
    try:
        pids = map(int, proc.read_table(f"{folder}/cgroup.procs").split())
    except OSError:
        return []
    return list(filter(None, pids))  # 0 stands for one in another pid namespace


def children_of(path: str) -> list[str]:
    mount = _mount(path.partition("/")[0])
    below = next(os.walk(f"{mount}/{path.partition('/')[2]}"), None) if mount else None
    return [f"{path.rstrip('/')}/{name}" for name in below[1]] if below else []


def exists(path: str) -> bool:
    return os.path.isdir(_folder(path))


def oom_kills(path: str) -> int | None:
    """None where the cgroup has no memory controller."""
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, _lines(f"{_folder(path)}/memory.events")))["oom_kill"])
    return None


def can_kill(path: str) -> bool:
    return os.path.exists(f"{_folder(path)}/cgroup.kill")


def kill(path: str, permits: Iterable[Permit]) -> None:
    """Kills all in it at a stroke, if each has a permit, and the kernel can (5.14 and later)."""
    if {permit.pid for permit in permits}.issuperset(members(path)):
        with suppress(OSError):
            _write(path, "cgroup.kill", "1")


def thaw(path: str, permits: Iterable[Permit]) -> None:
    """Lets a frozen cgroup run again, if it holds a process that has a permit."""
    with suppress(OSError):
        is_frozen = _lines(f"{_folder(path)}/cgroup.freeze") == ["1"]
        if is_frozen and not {permit.pid for permit in permits}.isdisjoint(members(path)):
            _write(path, "cgroup.freeze", "0")


def remove(path: str) -> bool:
    """One that still holds a process stays."""
    try:
        for folder in reversed(_folders(path)):
            os.rmdir(folder)
    except OSError:
        return False
    return True


def _folders(path: str) -> list[str]:
    return [folder for folder, _, _ in os.walk(_folder(path))]


def _write(path: str, control: str, value: str) -> None:
    if not (folder := _folder(path)):
        raise FileNotFoundError(path)
    descriptor = os.open(f"{folder}/{control}", os.O_WRONLY)
    try:
        os.write(descriptor, value.encode())
    finally:
        os.close(descriptor)
