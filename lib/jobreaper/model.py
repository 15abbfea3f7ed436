"""Plain immutable values: processes, jobs, and what ties the one to the other."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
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
HIDDEN = "?"  # the state of a process that `hidepid` keeps from us
UNKNOWN_ACCOUNT = "?"  # of a job that no hook saw start
SCRATCH_VARIABLE = "JOB_SCRATCH"
TMPDIR_VARIABLE = "JOBREAPER_TMPDIR"  # ssh forwards it in place of TMPDIR
GRACE_VARIABLE = "JOBREAPER_GRACE"
# How two kinds of entry begin in `TrackedJob.held_ipc`.
MOUNT_NOTE = "mount "
PATH_NOTE = "path "
NAME_LENGTH = 15  # the kernel cuts a process's name here
_FEW = 100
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
    service: str = ""  # the cgroup of the systemd service that it is in; read with its marks
    stat_inode: int = 0  # of its `stat` file, noted for a member of a crowd; see `proc.has_inode`

    @property
    def id(self) -> ProcessId:
        return tuple.__new__(ProcessId, self[:2])  # twice as fast, and asked for very often

    @property
    def alive(self) -> bool:
        """A zombie whose other threads still run is alive."""
        return self.state not in "ZX" or self.threads > 1

    @property
    def is_stopped(self) -> bool:
        """The kernel writes "t" for one that is traced, as a shepherd is by our wrapper."""
        return self.state in ("T", "t")

    @property
    def is_hidden(self) -> bool:
        """Only its pid and its parent are known."""
        return self.state == HIDDEN


eldest_first = attrgetter("start", "pid")


def sample_of(by_age: Sequence[Process]) -> Sequence[Process]:
    """All of a few. In a crowd, the eldest speaks for the others of its name and parent."""
    if len(by_age) <= _FEW:
        return by_age
    eldest = {(each.name, each.ppid): each for each in reversed(by_age)}
    return sorted(eldest.values(), key=eldest_first)


class Accounts(NamedTuple):
    """Which uids are the system's, and which are whose."""

    people: range = range(1000, 60001)  # UID_MIN to UID_MAX
    local: frozenset[int] | None = None  # those in the node's own passwd file, if it can be read
    of_schedulers: frozenset[int] = frozenset()
    subordinate: Mapping[int, tuple[range, ...]] = {}  # by the uid of the person who has them
    looked_up: frozenset[int] = frozenset()  # those that the directory has been asked about

    def is_system(self, uid: int) -> bool:
        """A user from a directory is a person, however large or small her uid."""
        is_local = uid == 0 or self.local is None or uid in self.local
        return (is_local and uid not in self.people) or uid in self.of_schedulers

    def is_persons(self, uid: int) -> bool:
        """A small uid that owns no job may be that of a service in a container."""
        return uid >= self.people.start and not self.is_system(uid)

    def belongs_to(self, uid: int, owner: int) -> bool:
        return uid == owner or any(uid in each for each in self.subordinate.get(owner, ()))


class Stage(NamedTuple):
    signal: str  # without "SIG"
    to: str  # "launchers" or "all"
    wait: float  # seconds, at most


# Each program's name, with the stages that it gets in place of its job's.
ProgramStages = tuple[tuple[str, tuple[Stage, ...]], ...]


def program_stages_from(stored: Any) -> ProgramStages:
    """From JSON's lists. A later release's stage may have more fields."""
    size = len(Stage._fields)
    return tuple((name, tuple(Stage(*each[:size]) for each in own)) for name, own in stored)


class Tracking(NamedTuple):
    """How a job's processes are known on this node. docs/evidence.md explains each kind."""

    cgroup: str = ""
    group: int = 0
    tag: int = 0
    outer_tag: int = 0  # that of a job which this one runs inside
    outer_cgroup: str = ""  # its start hook's, which is a job's if that has restarted the scheduler
    anchor: ProcessId | None = None  # what descends from it is the job's
    marks: tuple[str, ...] = ()  # variables that only this job has
    hints: tuple[str, ...] = ()  # variables that anyone might export
    until: int = 0  # ticks from which group id and variables may be a later job's; 0 is not yet
    tag_until: int = 0  # likewise for its tag
    cgroup_until: int = 0  # and for a cgroup that the scheduler made
    trust_marks: bool = False  # nothing stronger could track some of its processes here
    shared_with_site_hooks: bool = False  # they too get its cgroup and tag, but not its group id
    named: tuple[ProcessId, ...] = ()  # by a person or a rule, as `named_by` says
    named_by: str = NAMED
    supervisors: tuple[ProcessId, ...] = ()  # never signalled; the first lives as long as the job
    supervisors_unknown: bool = False  # it may still run here, under any of its scheduler's
    session: int = 0  # that in which forks of the scheduler's daemon serve the job
    boot_time: float = 0.0  # the time of the boot by the wall clock, if noted at the job's start
    daemon_since: int = 0  # ticks at which it started a daemon, which may have gone by now


class Job(NamedTuple):
    """One attempt of a job on this node: who it is, and in `tracking` how it is tracked."""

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
    name: str = ""  # as its owner gave it
    queue: str = ""
    node: str = ""
    nodes: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()  # of its first node, which may have more than its name gives
    first_node: bool = True
    tracking: Tracking = Tracking()
    account: str = ""  # what the scheduler charges it to

    @property
    def key(self) -> str:
        """Unique on a node, and safe as a file name."""
        return _key(self.scheduler, self.id, self.task, self.attempt, self.part)

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return (self.scheduler, self.id, self.task, self.attempt)

    @property
    def has_our_cgroup(self) -> bool:
        return self.tracking.cgroup.endswith(CGROUP_PREFIX + self.key)

    def tracked_by(self, **changes: Any) -> Job:
        """With these fields of its tracking changed."""
        return self._replace(tracking=self.tracking._replace(**changes))

    def to_json(self) -> dict[str, Any]:
        """One flat object, as every release has stored and sent it."""
        fields = {**self._asdict(), **self.tracking._asdict()}
        return {name: _plain(value) for name, value in fields.items() if name != "tracking"}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Job:
        """Fields of a later release are passed over; those it lacks get their defaults."""
        fields = with_tuples(stored)
        tracking = Tracking(**{name: fields[name] for name in Tracking._fields if name in fields})
        fields["tracking"] = tracking._replace(
            anchor=ProcessId(*tracking.anchor) if tracking.anchor else None,
            named=tuple(ProcessId(*each) for each in tracking.named),
            supervisors=tuple(ProcessId(*each) for each in tracking.supervisors),
        )
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


class WitnessPids(NamedTuple):
    """A job's first processes as the signal witness names them, outside any pid namespace."""

    supervisors: tuple[int, ...] = ()
    job: tuple[int, ...] = ()
    direct: bool = True  # its pids are the same as ours


class Spared(NamedTuple):
    """What a job's end has spared by the policy's entries. The times are in ticks."""

    job_ended: int  # an entry's `max_age` counts from here
    stages_ended: int = 0  # all else of the job was gone by then; 0 if it was only observed
    processes: Mapping[str, frozenset[ProcessId]] = {}  # by the entry's name


class TrackedJob(NamedTuple):
    """What one hook leaves for the next about a job, until nothing of the job is left."""

    job: Job
    mode: str  # at its start; once a job has been observed at its end, it stays observed
    stages: tuple[Stage, ...]
    launchers: tuple[str, ...]
    spool: str
    ssh_timeout: float = 0.0  # 0 leaves the job's other nodes alone
    state: str = "running"  # one of those in state/job_files.py
    details: Any = None  # the adapter's own named tuple, which its `details_of` gives typed

    # From its start.
    was_installed: bool = True  # by `install`; if not, its hooks were wired by hand
    is_draft: bool = False  # its start hook has yet to complete it
    scratch: str = ""
    scratch_is_tmpdir: bool = False
    oom_kills: int | None = None  # on the whole node, before it began
    witness: WitnessPids | None = None
    program_stages: ProgramStages = ()
    max_grace: float = 0.0  # the most that it may ask for
    older_ipc: tuple[str, ...] | None = None  # the shared memory that its owner had already
    older_files: tuple[str, ...] = ()  # likewise in /tmp; see `shared_memory.older_files`
    older_mounts: tuple[str, ...] | None = None  # and her FUSE mounts

    # From its end.
    held_ipc: tuple[str, ...] = ()  # the memory, files and mounts that its processes held
    released: int | None = None  # the tick from which the scheduler may run its id again
    stuck: tuple[ProcessId, ...] = ()
    left_behind: bool = False  # seen at termination; the owner is told at the end
    has_spread: bool = False  # its other nodes have been called
    unreached: tuple[str, ...] = ()  # other nodes, which `sweep` tries again
    spared: Spared | None = None

    awaits_policy: bool = False  # it is observed only because the policy was broken

    @property
    def longest_end(self) -> float:
        """In seconds. What goes last, such as a FUSE server, has its stages after the rest's."""
        return 2 * longest_run(self.stages, self.program_stages)


def longest_run(stages: tuple[Stage, ...], programs: ProgramStages) -> float:
    """The seconds that the slowest of these takes. They run side by side."""
    return max(sum(stage.wait for stage in run) for run in (stages, *dict(programs).values()))


class Permit(NamedTuple):
    """Permission to signal one process. Only `reaping/decision.py` makes one."""

    pid: int
    start: int
    hidden_below: ProcessId | None  # the parent of one whose start `hidepid` keeps from us
    stat_inode: int = 0  # as in `Process`


class Exemption(NamedTuple):
    """Why a process that is its job's to end may stay for now. Each sweep asks again."""

    reason: str
    entry: str = ""  # its name in the policy's `spare`
    until: int = 0  # ticks; 0 if no time is set
    is_sure: bool = True  # or something that the entry asks could not be checked


class Verdict(NamedTuple):
    process: Process
    job: Job
    evidence: tuple[str, ...]
    objection: str = ""  # why it must get no signal; empty if it is the job's to end
    permit: Permit | None = None
    exemption: Exemption | None = None  # its reason is the objection

    def exempted(self, exemption: Exemption) -> Verdict:
        return self._replace(objection=exemption.reason, permit=None, exemption=exemption)

    @property
    def is_the_jobs(self) -> bool:
        """No veto holds, so it ends with its job, or when its exemption does."""
        return not self.objection or self.exemption is not None

    @property
    def is_observed(self) -> bool:
        return not self.objection and not self.permit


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


def is_leak(fate: str, *, detached: bool, by_entry: bool) -> bool:
    """Whether its job has left the process behind.

    Its own tree at a deletion or a limit is no leak, unless that outlives KILL. Nor is what was
    spared without an entry of the policy: that is not the job's to end, or another job uses it.
    """
    return fate == STUCK or (detached and (fate != SPARED or by_entry))


@cache
def _key(*names: str) -> str:
    return "_".join(map(file_name, filter(None, names)))


def with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has only lists."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}


def _plain(value: Any) -> Any:
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def is_tag(limit: int) -> bool:
    return TAG_BASE <= limit < TAG_BASE + (1 << TAG_BITS)


def is_jobs_cgroup(path: str) -> bool:
    """One that we have made for a job. Those for logins have the prefix too."""
    name = path.rpartition("/")[2]
    return name.startswith(CGROUP_PREFIX) and not name.startswith(f"{CGROUP_PREFIX}login-")


def scratch_variables(folder: str, *, is_tmpdir: bool) -> dict[str, str]:
    names = (SCRATCH_VARIABLE, TMPDIR_VARIABLE, "TMPDIR") if is_tmpdir else (SCRATCH_VARIABLE,)
    return dict.fromkeys(names, folder) if folder else {}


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
