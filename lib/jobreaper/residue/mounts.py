"""The FUSE mounts that a job made. Each is detached once its server has gone, and never before.

The kernel does not note who made a mount. So a hook notes what it sees as `mount TIE KEY`, among
the things that the job held, for the next hook and for `sweep`.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from jobreaper.kernel import children, clock, fuse, fuse_mounts, proc
from jobreaper.kernel.proc import Mount
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import MOUNT_NOTE, NAME_LENGTH, Job, Process, ProcessId, TrackedJob
from jobreaper.residue import scratch_folders, shared_memory
from jobreaper.state import job_files

# What ties a mount to the job.
SERVER = "server"
COMMAND = "command"
SCRATCH = "scratch"
UNTIED = ""  # it is new, but a login or another job may have made it

# What became of it.
UNMOUNTED = "unmounted"
DETACHED = "detached"
SERVED = "served"
DEAD = "dead"

MAX_MOUNTS = 50
_PATIENCE = 1.0  # for all mounts to answer, which a dead one does at once
_DETACH_PATIENCE = 5.0  # for all too


class Outcome(NamedTuple):
    entries: list[dict[str, Any]]  # for the record
    notes: tuple[str, ...]  # of the mounts that `sweep` must look at again


def served_by(
    job: Job,
    processes: Sequence[Process],
    commands: Mapping[ProcessId, str],
    older: Collection[str] = (),
) -> list[str]:
    """Ask before the stages: the dead serve nothing. `older` are from before the job."""
    servers, hers = fuse.servers(processes), proc.fuse_mounts(job.uid)
    devices = {device for each in servers.values() for device in each}
    ties = {mount.key: SERVER for mount in hers if mount.device in devices}
    new = [each for each in hers if each.key not in older]
    for process in (each for each in processes if servers.get(each.pid) == set()):
        if mount := _named_by(commands.get(process.id, ""), new):
            ties.setdefault(mount.key, COMMAND)
    return [_note(tie, key) for key, tie in ties.items()]


def settle(
    tracked: TrackedJob, held: Collection[str], survivors: shared_memory.Survivors, *, detach: bool
) -> Outcome:
    """After the stages."""
    job = tracked.job
    notes = sorted(each.split(" ", 2) for each in held if each.startswith(MOUNT_NOTE))
    ties = {key: tie for _, tie, key in notes}
    present = proc.fuse_mounts(job.uid)
    gone = ties.keys() - {mount.key for mount in present}
    entries = [_entry(key, ties[key], UNMOUNTED) for key in sorted(gone)]

    served = {device for each in fuse.servers(survivors.of(job.uid)).values() for device in each}
    new = [each for each in present if _is_new(tracked, each)]
    unknown = [each for each in new if each.key not in ties and each.device not in served]
    ties.update(_ties(tracked, unknown, new))
    ours = [each for each in present if each.key in ties][-MAX_MOUNTS:]
    dead = _dead([each for each in ours if each.device not in served], job.uid)

    waiting, deadline = [], clock.now() + _DETACH_PATIENCE
    for mount in reversed(ours):  # one that lies in another is the later
        tie = ties[mount.key]
        if mount in dead:
            fate = DETACHED if detach and tie and _detach(mount, job.uid, deadline) else DEAD
        elif tie:
            fate = SERVED
        else:
            continue
        entries.append(_entry(mount.key, tie, fate))
        if tie and fate != DETACHED:
            waiting.append(_note(tie, mount.key))
    if tracked.state == job_files.ENDED:  # the record has the rest already
        entries = [each for each in entries if each["fate"] in (UNMOUNTED, DETACHED)]
    return Outcome(entries, tuple(waiting))


def _note(tie: str, key: str) -> str:
    return f"{MOUNT_NOTE}{tie} {key}"


def _entry(key: str, tie: str, fate: str) -> dict[str, Any]:
    _, _, kind, path = key.split(" ", 3)
    return {"path": path, "type": kind, "tie": tie, "fate": fate}


def _is_new(tracked: TrackedJob, mount: Mount) -> bool:
    """Whether it was made during the job's life, as far as is known."""
    older = tracked.older_mounts
    return tracked.state != job_files.ENDED and older is not None and mount.key not in older


def _ties(tracked: TrackedJob, mounts: Sequence[Mount], new: Sequence[Mount]) -> dict[str, str]:
    """For those of the `new` mounts whose server no hook of root's has met."""
    recorded = shared_memory.recorded_processes(tracked) if mounts else []
    scratch = scratch_folders.real_path(tracked.scratch) if tracked.scratch else ""

    def tie(mount: Mount) -> str:
        if scratch and f"{mount.path}/".startswith(f"{scratch}/"):
            return SCRATCH
        program = mount.type.partition(".")[2][:NAME_LENGTH]
        commands = (each["command"] for each in recorded if each["name"] == program)
        return COMMAND if any(_named_by(each, new) == mount for each in commands) else UNTIED

    return {mount.key: tie(mount) for mount in mounts}


def _named_by(command: str, mounts: Sequence[Mount]) -> Mount | None:
    """A relative path will do. None if it fits several, as one of them may be a login's."""
    words = [os.path.normpath(word) for word in command.split()[1:]]
    named = [m for m in mounts if any(m.path == w or m.path.endswith(f"/{w}") for w in words)]
    return named[0] if len(named) == 1 else None


def _dead(mounts: Sequence[Mount], uid: int) -> set[Mount]:
    """Each is asked in a child of its own, so that a hung one hides no other."""

    def ask(mount: Mount) -> Iterator[bool]:
        fuse_mounts.become_its_owner(mount, uid)
        yield fuse_mounts.is_dead(mount)

    questions = {}
    with suppress(OSError):
        for mount in mounts:
            questions[mount] = children.Background(partial(ask, mount), _PATIENCE)
    deadline = clock.now() + _PATIENCE
    dead = set()
    for mount, question in questions.items():
        with suppress(OSError):
            if all(list(question.results(deadline - clock.now()))):
                dead.add(mount)
    return dead


def _detach(mount: Mount, uid: int, deadline: float) -> bool:
    """Not if another mount lies on it or in it, as that would go too."""

    def work() -> None:
        fuse_mounts.become_its_owner(mount, uid)
        if fuse_mounts.is_dead(mount):
            fuse_mounts.detach(mount)

    if not any(each.parent == mount.id for each in proc.mounts(f" {mount.id} ")):
        with suppress(OSError):
            children.within(deadline - clock.now(), work)
    return mount not in proc.fuse_mounts(uid)
