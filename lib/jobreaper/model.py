"""Plain immutable values: processes, jobs, and what ties the one to the other."""

from __future__ import annotations

import os
from functools import cache
from operator import attrgetter

from jobreaper.light_typing import Any, NamedTuple

# A line of a record, as docs/record.md describes it.
Event = dict[str, Any]

# Tags are values of the unused file-locks limit. No site sets one this high.
TAG_BASE = 1 << 62
TAG_BITS = 61

# The cgroups that we make are named with this, then the job's key.
CGROUP_PREFIX = "jobreaper-"

# A path in the v1 freezer's tree has this before it; one in the v2 tree has nothing.
FREEZER = "freezer:"
SCRATCH_VARIABLE = "JOB_SCRATCH"
NAME_LENGTH = 15  # the kernel cuts a process's name here
_HARMLESS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-")

# Kinds of evidence, strongest first.
NAMED = "named"  # by a person
RULE = "rule"  # by the admin, in the policy
CGROUP = "cgroup"
GROUP = "group"
TAG = "tag"
LOGIN = "login"
ANCESTRY = "ancestry"
SESSION = "session"
MARK = "environment"
HINT = "job-id"


class ProcessId(NamedTuple):
    """Names one process within one boot; the job holds the boot id."""

    pid: int
    start: int  # clock ticks since boot, which no clock step moves


class Process(NamedTuple):
    pid: int
    start: int
    ppid: int = 0
    pgid: int = 0
    sid: int = 0
    name: str = ""
    state: str = "S"
    threads: int = 1
    cpu_seconds: float = 0.0
    rss_bytes: int = 0
    of_kernel: bool = False
    uid: int = -1  # the real one
    groups: tuple[int, ...] = ()
    tag: int = 0
    cgroup: str = ""  # in the v2 tree
    login: str = ""  # as kernel/sessions.py names it
    marks: tuple[str, ...] = ()  # of its environment, as `mark` makes them
    freezer: str = ""  # its cgroup in the v1 freezer's tree, behind FREEZER
    is_brief: bool = False  # of its evidence only the cgroup and the effective uid were read

    @property
    def id(self) -> ProcessId:
        return tuple.__new__(ProcessId, self[:2])  # twice as fast, and asked for very often

    @property
    def alive(self) -> bool:
        """A zombie whose other threads still run is alive."""
        return self.state not in "ZX" or self.threads > 1


eldest_first = attrgetter("start", "pid")


class Stage(NamedTuple):
    signal: str  # without "SIG"
    to: str  # "launchers" or "all"
    wait: float  # seconds, at most


class Job(NamedTuple):
    """One attempt of a job on this node, and the means to know its processes."""

    scheduler: str
    id: str
    uid: int
    boot_id: str
    start: int  # clock ticks; no process of the job is older
    attempt: str = ""
    task: str = ""  # of an array
    part: str = ""  # a task that the scheduler runs for the job under a supervisor of its own
    label: str = ""  # the job as its users name it
    owner: str = ""
    name: str = ""  # the owner's word
    queue: str = ""
    node: str = ""
    nodes: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()  # of its first node, which may have more than its name gives
    first_node: bool = True

    cgroup: str = ""
    group: int = 0
    tag: int = 0
    outer_tag: int = 0  # that of a job which this one runs inside
    anchor: ProcessId | None = None  # what descends from it is the job's
    marks: tuple[str, ...] = ()  # variables that only this job has
    hints: tuple[str, ...] = ()  # variables that anyone might export
    until: int = 0  # ticks from which group id and variables may be a later job's; 0 is not yet
    trust_marks: bool = False  # some of its processes may carry nothing stronger
    shared_with_site_hooks: bool = False  # they too get its cgroup and tag, but not its group id
    named: tuple[ProcessId, ...] = ()
    named_by: str = NAMED
    supervisors: tuple[ProcessId, ...] = ()  # never signalled; the first lives as long as the job
    boot_time: float = 0.0  # from kernel/births.py, if noted at its start

    @property
    def key(self) -> str:
        """Unique on a node, and safe as a file name."""
        return _key(self.scheduler, self.id, self.task, self.attempt, self.part)

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return (self.scheduler, self.id, self.task, self.attempt)

    def to_json(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in self._asdict().items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Job:
        """Fields of a later release are passed over; those it lacks get their defaults."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
            if name in _JOB_FIELDS
        }
        job = cls(**fields)
        return job._replace(
            anchor=ProcessId(*job.anchor) if job.anchor else None,
            named=tuple(ProcessId(*each) for each in job.named),
            supervisors=tuple(ProcessId(*each) for each in job.supervisors),
        )


_JOB_FIELDS = frozenset(Job._fields)


class Verdict(NamedTuple):
    process: Process
    job: Job
    evidence: tuple[str, ...]
    objection: str = ""  # why it must get no signal; empty if it may


# What became of a process in the stages.
ENDED = "ended"
STUCK = "stuck"
SPARED = "spared"
OBSERVED = "observed"


class Fate(NamedTuple):
    verdict: Verdict
    outcome: str
    signal: str = ""  # the last that it got from us
    seconds: float = 0.0  # from that signal to its end, or until we gave up


@cache
def _key(*names: str) -> str:
    return "_".join(map(file_name, filter(None, names)))


def _plain(value: Any) -> Any:
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def is_jobs_cgroup(path: str) -> bool:
    """One that we have made for a job. Those for logins have the prefix too."""
    name = path.rpartition("/")[2]
    return name.startswith(CGROUP_PREFIX) and not name.startswith(f"{CGROUP_PREFIX}login-")


def digest(text: str) -> int:
    from _blake2 import blake2b  # the one in hashlib, which would load OpenSSL too

    return int.from_bytes(blake2b(os.fsencode(text), digest_size=8).digest(), "big")


def mark(variable: str, value: str) -> str:
    """A variable in a form that can be compared and stored, but not read back."""
    return f"{variable}={digest(value):016x}"


def file_name(text: str) -> str:
    """Text as one harmless, unambiguous part of a path."""
    if _HARMLESS.issuperset(text) and text[:1].isalnum():
        return text
    return "".join(
        char
        if char in _HARMLESS and (position or char.isalnum())
        else "".join(f"%{byte:02x}" for byte in os.fsencode(char))
        for position, char in enumerate(text)
    )
