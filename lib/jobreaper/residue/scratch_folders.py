"""A folder for each job. At its end it goes to a trash that only root can enter.

A link notes each folder that we have made and not yet removed, so that we remove no other. It has
no room for a version: in format 1 it is named UID_KEY, and its target is the folder's full path.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from contextlib import suppress

from jobreaper import files, state
from jobreaper.kernel import accounts, children
from jobreaper.model import Job, TrackedJob, file_name
from jobreaper.residue import trash
from jobreaper.state import handovers, job_files
from jobreaper.state.formats import Unreadable

_MADE = f"{state.FOLDER}/scratch"
_PATIENCE = 2.0
_YOUNG = 60.0  # a link is made a moment before its job's file


def make(base: str, job: Job) -> str:
    """All parts of an attempt get the same one. Raises OSError."""
    group = accounts.group_of(job.uid)
    return children.within(_PATIENCE, lambda: _make(base, job, group))


def discard(job: Job) -> None:
    """Returns at once. If a part of the job needs it, that part's end or `sweep` does it."""
    with suppress(OSError):
        found = job_files.find(f"{job.scheduler}_")
        parts = (each for each in found.tracked_jobs if _link(each.job) == _link(job))
        if not (found.is_in_doubt(job.key) or any(map(_needs_its_folder, parts))):
            children.detach(lambda: _dispose_of(_link(job)), trash.REMOVAL_LIFETIME)


def real_path(folder: str) -> str:
    """As the kernel names it. The folder is not touched: its owner may have put a link there."""
    base, name = os.path.split(folder)
    return os.path.join(os.path.realpath(base), name)


def abandoned() -> list[str]:
    """The links of folders whose job is over, and has no process that is spared or handed on."""
    found = job_files.find()
    kept = {_link(each.job) for each in found.tracked_jobs if _needs_its_folder(each)}
    return [
        link
        for link, (_, made) in _links().items()
        if link not in kept
        and not found.is_in_doubt(os.path.basename(link).partition("_")[2])
        and abs(time.time() - made / 1e9) > _YOUNG
    ]


def unreadable() -> list[Unreadable]:
    paths = [f"{_MADE}/{name}" for name in files.names_in(_MADE)]
    problem = "is damaged (it is no link to a job's scratch folder)"
    mend = "remove it, and that folder too once its job has ended"
    sound = _links()
    return [Unreadable(p, problem, mend) for p in paths if p not in sound and os.path.lexists(p)]


def catch_up(links: Collection[str], seconds: float) -> list[str]:
    """Gives the folders that are not yet gone after so long; their removal goes on."""

    def dispose_of_all() -> None:
        for link in links:
            with suppress(OSError):
                _dispose_of(link)

    with suppress(OSError):
        children.within(seconds, dispose_of_all, finish=True)
    return [os.readlink(link) for link in links if os.path.lexists(link)]


def _needs_its_folder(part: TrackedJob) -> bool:
    """It may be copying its results out, or have a process that is spared or handed on."""
    if part.state != job_files.ENDED or part.spared:
        return True
    return handovers.load(part.job) != handovers.Handover()


def _link(job: Job) -> str:
    return f"{_MADE}/{job.uid}_{job._replace(part='').key}"


def _links() -> dict[str, tuple[str, int]]:
    """Each sound link, with its folder and the time at which it was made, in nanoseconds."""
    links = {}
    for name in files.names_in(_MADE):
        with suppress(OSError):
            path = os.readlink(link := f"{_MADE}/{name}")
            if name.partition("_")[0].isdecimal() and os.path.isabs(path):
                links[link] = (path, os.lstat(link).st_mtime_ns)
    return links


def _make(base: str, job: Job, group: int) -> str:
    files.make_folders(base)
    if weak := files.writable_by_others(base, may_be_sticky=True):
        raise OSError(f"refused, as others than root can write to {weak}")
    files.make_folders(_MADE)
    link = _link(job)
    # One name on every node, as launchers pass the variable on; unless a former attempt has it.
    name = "-".join(map(file_name, filter(None, (job.scheduler, job.id, job.task))))
    for path in (f"{base}/{name}", f"{base}/{name}-{os.urandom(6).hex()}"):
        if os.path.lexists(link):
            break
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            os.chown(path, job.uid, group, follow_symlinks=False)
            try:
                os.symlink(path, link)
            except OSError:
                os.rmdir(path)
                raise
    return os.readlink(link)


def _dispose_of(link: str) -> None:
    path, name = os.readlink(link), os.path.basename(link)
    if not os.path.isabs(path):
        raise OSError(f"{link} is damaged")
    heap = f"{trash.folder_in(os.path.dirname(path))}/{name}"
    # Once it has been moved, its name may be a later attempt's.
    if not os.path.isdir(heap) or not os.listdir(heap):
        os.makedirs(heap, exist_ok=True)
        if not _is_anothers(link, path):
            with suppress(FileNotFoundError):
                os.rename(path, f"{heap}/top")
    if trash.empty(heap, owner=int(name.partition("_")[0])):
        files.remove(link)
        os.rmdir(heap)


def _is_anothers(link: str, path: str) -> bool:
    made = os.lstat(link).st_mtime_ns
    others = (noted for other, noted in _links().items() if other != link)
    return any(folder == path and at >= made for folder, at in others)
