"""What a job leaves in /tmp and /var/tmp, and its folders and sockets in /dev/shm.

Every path here is the owner's choice, so each is opened one name at a time, following no link.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from jobreaper import files
from jobreaper.kernel import children, clock, ipc, proc, scan
from jobreaper.kernel.ipc import Shared
from jobreaper.light_typing import Any
from jobreaper.model import PATH_NOTE, TrackedJob
from jobreaper.residue import scratch_folders, shared_memory, trash
from jobreaper.state import job_files

_PATIENCE = 5.0
_MEASURING_TIME = 1.0  # for all folders together
_PID_BYTES = 32


def settle(
    tracked: TrackedJob,
    made: Sequence[Shared],
    pids: Collection[int],
    held: Collection[str],
    others: shared_memory.Others,
    *,
    remove_in: Collection[str],
) -> list[dict[str, Any]]:
    """For the record. `made` is what its owner made or changed there during the job's life."""
    with suppress(OSError):
        leftovers = _Leftovers(tracked, made, pids, held, remove_in)
        return children.within(_PATIENCE, partial(leftovers.settle, others))
    return []


class _Leftovers:
    def __init__(
        self,
        tracked: TrackedJob,
        made: Sequence[Shared],
        pids: Collection[int],
        held: Collection[str],
        remove_in: Collection[str],
    ) -> None:
        self._tracked, self._job = tracked, tracked.job
        self._made, self._pids, self._remove_in = made, pids, remove_in
        self._held_now = _paths(held)
        self._held = self._held_now | _paths(tracked.held_ipc)
        self._measure_until = 0.0

    def settle(self, others: shared_memory.Others) -> list[dict[str, Any]]:
        in_use, other_jobs = _and_above(_paths(others.held)), _and_above(_paths(others.by_jobs))
        held, held_now = _and_above(self._held), _and_above(self._held_now)
        ended = shared_memory.ended_at(self._tracked)
        tied = []
        for each in (each for each in self._candidates() if each.name not in other_jobs):
            locker = _pid_in(each)
            is_held = each.name in held_now or (each.name in held and each.changed <= ended)
            if is_held or locker in self._pids:
                tied.append((each, "held" if is_held else "pid"))
            elif not (locker and proc.basics(locker)):
                tied.append((each, ""))
        # A task or a visit sees too little of the job to speak of what it cannot tie.
        listed = [
            (each, tie) for each, tie in tied if tie or not (self._job.part or each.name in in_use)
        ]
        listed.sort(key=lambda pair: (not pair[1], -pair[0].size))
        self._measure_until = clock.now() + _MEASURING_TIME
        entries = []
        for each, tie in listed[: shared_memory.MAX_OBJECTS]:
            is_unused = others.is_complete and each.name not in in_use
            may_go = bool(tie) and is_unused and not others.may_have_job
            latest = float("inf") if each.name in held_now else ended
            with suppress(OSError):
                entry = self._settle(each, may_go and self._may_go(each), latest)
                entries.append({**entry, "tie": tie})
        return sorted(entries, key=lambda each: (not each["tie"], -each["size"]))

    def _candidates(self) -> list[Shared]:
        """With what the job held outside those: an older lock, a socket in a common folder."""
        found = {each.name: each for each in self._made}
        for path in sorted(self._held):
            if _and_above([path]).isdisjoint(found) and self._is_off_mounts(path):
                with suppress(OSError), _folder_of(path) as (folder, name):
                    status = os.lstat(name, dir_fd=folder)
                    each = ipc.described(path, status)
                    is_listed_elsewhere = os.path.dirname(path) == ipc.FILES and each.kind == "file"
                    is_hers = status.st_uid == self._job.uid
                    if is_hers and each.kind != "folder" and not is_listed_elsewhere:
                        found[path] = each
        jobs = [self._tracked, *job_files.load_all()]
        scratch = {scratch_folders.real_path(each.scratch) for each in jobs if each.scratch}
        return [
            each
            for each in found.values()
            if scratch.isdisjoint(_and_above([each.name]))
            and not any(shared_memory.is_schedulers(each.name, other.job) for other in jobs)
        ]

    def _may_go(self, each: Shared) -> bool:
        """Only what is new, and that nobody keeps."""
        base, older = _base_of(each.name), self._tracked.older_files
        if base not in self._remove_in or base not in older:
            return False
        if os.path.dirname(each.name) == base:
            is_new = shared_memory.file_key(each) not in older
        else:  # no list is made of those at the start, but to bind a socket is to make it
            is_new = each.kind == "socket" and each.changed >= self._began
        return is_new and each.name not in self._kept_by_anyone

    def _settle(self, each: Shared, remove: bool, latest: float) -> dict[str, Any]:
        entry = {"kind": each.kind, "name": each.name, "size": each.size, "removed": False}
        with _folder_of(each.name) as (folder, name):
            if each.kind == "folder":
                size, is_whole, remove = self._measure(each.name, remove, latest)
                entry.update(size=size, **({} if is_whole else {"at_least": True}))
            elif each.kind == "file":
                remove = remove and ipc.is_unopened(name, folder)
            with suppress(OSError):
                if remove and os.lstat(name, dir_fd=folder).st_ino == each.inode:
                    if each.kind == "folder":
                        _discard(each.name, self._job.uid)
                    else:
                        os.unlink(name, dir_fd=folder)
                    entry["removed"] = True
        return entry

    def _measure(self, path: str, remove: bool, latest: float) -> tuple[int, bool, bool]:
        """Its files' size, whether that is all, and whether it may still be removed.

        It stays if anything in it has changed after `latest`.
        """
        size, waiting = 0, [path]
        while waiting:
            try:
                with _opened(waiting[-1]) as folder, os.scandir(folder) as entries:
                    here = waiting.pop()
                    for entry in entries:
                        if clock.now() > self._measure_until:
                            return size, False, False
                        if f"{here}/{entry.name}" in self._mount_points:
                            continue
                        status = entry.stat(follow_symlinks=False)
                        is_hers = status.st_uid == self._job.uid
                        remove = remove and is_hers and status.st_ctime <= latest
                        if stat.S_ISDIR(status.st_mode):
                            waiting.append(f"{here}/{entry.name}")
                        elif stat.S_ISREG(status.st_mode):
                            size += status.st_size
                            remove = remove and ipc.is_unopened(entry.name, folder)
            except OSError:
                return size, False, False
        return size, True, remove

    def _is_off_mounts(self, path: str) -> bool:
        return self._mount_points.isdisjoint(_and_above([path]))

    @cached_property
    def _mount_points(self) -> set[str]:
        """None is touched, as it may hang."""
        bases = ipc.common_folders()
        return {each.path for each in proc.mounts("") if each.path not in ("/", "/dev", *bases)}

    @cached_property
    def _kept_by_anyone(self) -> set[str]:
        """By a mount, a bound socket or a working folder, whoever's it is."""
        kept = [*self._mount_points, *ipc.bound_sockets().values()]
        for pid in scan.all_pids():
            with suppress(OSError):
                kept.append(proc.working_folder(pid))
        return _and_above(kept)

    @cached_property
    def _began(self) -> int:
        return int(proc.moment_of(self._job.start)["time"])


def _pid_in(each: Shared) -> int:
    """Many programs close their lock, such as `.X99-lock`, having written their pid in it."""
    if each.kind == "file" and each.size <= _PID_BYTES and each.name.endswith(("lock", "pid")):
        with suppress(OSError, ValueError), _folder_of(each.name) as (folder, name):
            return int(files.read_plain(name, _PID_BYTES, folder=folder))
    return 0


def _paths(held: Collection[str]) -> set[str]:
    return {each.removeprefix(PATH_NOTE) for each in held if each.startswith(PATH_NOTE)}


def _and_above(paths: Collection[str]) -> set[str]:
    """With the folders that they lie in, but for the common folders and what is above those."""
    found = set()
    for path in paths:
        base = _base_of(path)
        while base and len(path) > len(base):
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _base_of(path: str) -> str:
    return next((each for each in ipc.common_folders() if path.startswith(f"{each}/")), "")


@contextmanager
def _opened(path: str) -> Iterator[int]:
    base = _base_of(f"{path}/")
    names = path[len(base) :].split("/")[1:]
    if not base or {"", ".", ".."}.intersection(names):
        raise OSError(f"{path} is not plainly in a common folder")
    folder = os.open(base, trash.FOLDER_FLAGS)
    try:
        for name in names:
            folder, outer = os.open(name, trash.FOLDER_FLAGS, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


@contextmanager
def _folder_of(path: str) -> Iterator[tuple[int, str]]:
    above, _, name = path.rpartition("/")
    with _opened(above) as folder:
        yield folder, name


def _discard(path: str, owner: int) -> None:
    """The folder lies directly in a common one. It goes at once, and is emptied later."""
    heap = f"{os.path.dirname(path)}/{trash.NAME}.{os.urandom(6).hex()}"
    os.mkdir(heap, 0o700)
    try:
        os.rename(path, f"{heap}/top")
    finally:
        children.detach(partial(_remove, heap, owner), trash.REMOVAL_LIFETIME)


def _remove(heap: str, owner: int) -> None:
    if trash.empty(heap, owner):
        os.rmdir(heap)
