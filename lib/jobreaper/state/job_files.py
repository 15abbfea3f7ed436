"""The file in which one hook leaves a tracked job for the next, and the locks on jobs.

These files are in /run, so that a full spool cannot stop a reap, and only root writes them.
The file of locks stays empty, so it has no version. In format 1 a name is locked by a lock on the
byte whose offset is the name's CRC-32.
"""

from __future__ import annotations

import binascii
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from jobreaper import files, state
from jobreaper.kernel import clock, folders
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import (
    Job,
    ProcessId,
    Spared,
    Stage,
    TrackedJob,
    Tracking,
    WitnessPids,
    file_name,
    program_stages_from,
    with_tuples,
)
from jobreaper.schedulers import base
from jobreaper.state import RUN_FOLDER, formats
from jobreaper.state.formats import PROCESS_ID, Unreadable

FOLDER = RUN_FOLDER
_JOBS = f"{FOLDER}/jobs"
_LOCKS = f"{FOLDER}/locks"

RUNNING = "running"
TERMINATED = "terminated"  # the stages have run, but the scheduler is not done with it
ENDING = "ending"  # its end hook has come, and is at work
WAITING = "waiting"  # a part that has ended; its leftovers are its job's until that ends too
ENDED = "ended"  # kept for as long as something of it lives

# Format 1 keeps these fields of a tracked job under "notes", beside the adapter's details. Running
# jobs of an earlier release read it so. One that has its default is left out, but for
# "installed", which ce4048b cannot do without.
_NOTES = {
    "was_installed": "installed",
    "is_draft": "draft",
    "scratch": "scratch",
    "oom_kills": "oom_kills",
    "older_ipc": "older_ipc",
    "older_files": "older_files",
    "older_mounts": "older_mounts",
    "scratch_is_tmpdir": "scratch_is_tmpdir",
    "held_ipc": "held",
    "released": "released",
    "program_stages": "program_stages",
    "max_grace": "max_grace",
    "awaits_policy": "awaits_policy",
}
_OUR_NOTES = frozenset((*_NOTES.values(), "spared", "witness"))
_KIND = formats.Kind(
    1,
    {
        "job": {**formats.shape_of(Job), **formats.shape_of(Tracking)},
        "mode": str,
        "stages": [[str, str, float]],
        "launchers": [str],
        "spool": str,
        "ssh_timeout": float,
        "state": frozenset((RUNNING, TERMINATED, ENDING, WAITING, ENDED)),
        "stuck": [PROCESS_ID],
        "left_behind": bool,
        "has_spread": bool,
        "unreached": [str],
        "notes": {
            "scratch?": str,
            "oom_kills?": (int, None),
            "older_ipc?": ([str], None),
            "older_files?": [str],
            "older_mounts?": ([str], None),
            "scratch_is_tmpdir?": bool,
            "held?": [str],
            "program_stages?": [[str, [[str, str, float]]]],
            "max_grace?": float,
            "awaits_policy?": bool,
            "released?": (int, None),
            "spared?": {"job_ended": int, "stages_ended": int, "processes": {str: [PROCESS_ID]}},
            "witness?": ({"supervisors": [int], "job": [int], "direct": bool}, None),
        },
    },
    "once that job has ended, remove this file, and run `jobreaper reap` on the job",
)


class Found(NamedTuple):
    tracked_jobs: list[TrackedJob]  # oldest first
    unreadable: list[Unreadable]

    def is_in_doubt(self, key: str) -> bool:
        """Whether a file of this job's cannot be read: that of any task, attempt or part."""
        return any(
            _scheduler_and_id(each.path) == _scheduler_and_id(key) for each in self.unreadable
        )

    def ids_in_doubt(self) -> set[str]:
        """Each as `file_name` gives it."""
        return {_scheduler_and_id(each.path)[1] for each in self.unreadable}


def _scheduler_and_id(key_or_path: str) -> tuple[str, str]:
    scheduler, _, rest = os.path.basename(key_or_path).partition("_")
    return scheduler, rest.partition("_")[0]


def save(tracked: TrackedJob) -> None:
    if os.geteuid() == 0:
        files.make_folders(_JOBS)
        state.write_in_run(f"{_JOBS}/{tracked.job.key}", _KIND.text(to_json(tracked)).encode())


def to_json(tracked: TrackedJob) -> dict[str, Any]:
    fields = tracked._asdict()
    details, witness = fields.pop("details"), fields.pop("witness")
    notes = dict(details) if isinstance(details, dict) else details._asdict() if details else {}
    notes["installed"] = tracked.was_installed
    for field, note in _NOTES.items():
        if (value := fields.pop(field)) != TrackedJob._field_defaults[field]:
            notes[note] = value
    if witness:
        notes["witness"] = witness._asdict()
    if spared := fields.pop("spared"):
        processes = {name: sorted(each) for name, each in spared.processes.items()}
        notes["spared"] = {**spared._asdict(), "processes": processes}
    return {**fields, "job": tracked.job.to_json(), "notes": notes}


def from_json(stored: dict[str, Any]) -> TrackedJob:
    job, notes = Job.from_json(stored["job"]), stored["notes"]
    scheduler, witness = base.find(job.scheduler), notes.get("witness")
    noted = {field: notes[note] for field, note in _NOTES.items() if note in notes}
    noted["program_stages"] = program_stages_from(noted.get("program_stages", ()))
    details = scheduler.details_from(notes) if scheduler else None
    if details is not None:
        formats.check(notes, formats.shape_of(type(details)))
    # A site's own script has no adapter, and keeps what it must remember in a dictionary.
    own = {note: value for note, value in notes.items() if note not in _OUR_NOTES}
    return TrackedJob(
        job,
        stored["mode"],
        tuple(Stage(*stage) for stage in stored["stages"]),
        tuple(stored["launchers"]),
        stored["spool"],
        stored["ssh_timeout"],
        stored["state"],
        details if scheduler else own or None,
        witness=witness
        and WitnessPids(tuple(witness["supervisors"]), tuple(witness["job"]), witness["direct"]),
        stuck=tuple(ProcessId(*each) for each in stored["stuck"]),
        left_behind=stored["left_behind"],
        has_spread=stored["has_spread"],
        unreached=tuple(stored["unreached"]),
        spared=_spared_from(notes["spared"]) if "spared" in notes else None,
        **with_tuples(noted),
    )


def _spared_from(note: dict[str, Any]) -> Spared:
    processes = {
        name: frozenset(ProcessId(*each) for each in identities)
        for name, identities in note["processes"].items()
    }
    return Spared(note["job_ended"], note["stages_ended"], processes)


def spared_of(tracked: TrackedJob, now: int) -> Spared:
    """A job whose record is still open counts as ending `now`."""
    has_ended = tracked.state == ENDED and tracked.job.tracking.until
    return tracked.spared or Spared(tracked.job.tracking.until if has_ended else now)


def forget(tracked: TrackedJob) -> None:
    if os.geteuid() == 0:
        files.remove(f"{_JOBS}/{tracked.job.key}")


def load(key: str) -> TrackedJob | None:
    """Raises Unreadable."""
    return _KIND.read(f"{_JOBS}/{key}", from_json)


def keys() -> set[str]:
    return set(files.names_in(_JOBS))


def find(prefix: str = "") -> Found:
    """The files whose key starts so."""
    tracked_jobs, unreadable = [], []
    for key in (name for name in files.names_in(_JOBS) if name.startswith(prefix)):
        try:
            tracked_jobs.append(load(key))
        except Unreadable as error:
            unreadable.append(error)
    oldest_first = sorted(filter(None, tracked_jobs), key=lambda tracked: tracked.job.start)
    return Found(oldest_first, unreadable)


def load_all(prefix: str = "") -> list[TrackedJob]:
    """Only the readable ones. A caller that acts on a job's absence must use `find`."""
    return find(prefix).tracked_jobs


def of_job(
    scheduler: str, job_id: str, task: str, *, skip_unreadable: bool = False
) -> list[TrackedJob]:
    """Every attempt and part of it. Raises Unreadable, lest the job pass for an untracked one."""
    found = find("_".join(map(file_name, filter(None, (scheduler, job_id, task)))) + "_")
    if found.unreadable and not skip_unreadable:
        raise found.unreadable[0]
    return [
        each for each in found.tracked_jobs if each.job.identity[:3] == (scheduler, job_id, task)
    ]


def parts_of(job: Job) -> list[TrackedJob]:
    """Every readable part of this attempt."""
    attempts = of_job(*job.identity[:3], skip_unreadable=True)
    return [tracked for tracked in attempts if tracked.job.attempt == job.attempt]


@contextmanager
def claim(names: Iterable[str], patience: float = 0.0) -> Iterator[set[str]]:
    """Gives those of the names that no other holder has claimed."""
    if os.geteuid() != 0:  # only root changes these files
        yield set(names)
        return
    files.make_folders(FOLDER)
    locks = os.open(_LOCKS, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = clock.now() + patience
    try:
        yield {name for name in sorted(set(names)) if _lock(locks, name, deadline)}
    finally:
        os.close(locks)


def _lock(locks: int, name: str, deadline: float) -> bool:
    # One byte of one file for each name: nothing to clean up, and a dead holder lets go.
    while not folders.lock_byte(locks, binascii.crc32(name.encode())):
        if clock.now() >= deadline:
            return False
        clock.sleep(0.02)
    return True
