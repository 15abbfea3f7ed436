"""What a scheduler's adapter must implement, and the values that it deals in.

An adapter is one subclass of `Scheduler`. Every hook loads every adapter, so the class itself holds
only what a hook needs. The rest is in parts, which it loads when asked. A part is a module with the
functions of one of the protocols here; mypy checks it where the adapter returns it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from jobreaper.config.policy import POLICY_ALONE, Policy, Wiring
from jobreaper.light_typing import Any, NamedTuple, Protocol
from jobreaper.model import UNKNOWN_ACCOUNT, Event, Job, Process, TrackedJob, mark

# By name. Python runs the registry, `schedulers/__init__.py`, before anything can import this.
REGISTERED: dict[str, Scheduler] = {}

# Whether a job is still on this node.
LIVE = "live"
OVER = "over"
UNKNOWN = "unknown"
STARTING = "starting"  # or dropped without a trace here, which only its scheduler could tell
WAITING = "waiting"  # in the queue; only an `Accounted` job is that

# How a job ended, as far as its end hook saw.
EXITED = "exited"
TERMINATED = "terminated"
SUPERVISOR_LOST = "supervisor-lost"
UNSEEN = "unseen"  # it is over, and nothing saw how
STALE = "stale"

# Ways to install that edit none of the site's files, by their options' names.
DROP_IN = "drop-in"
KEEP_CONFIG = "keep-config"

DRAIN_NOTE = "jobreaper: drained for upkeep"
WHOLE_NODE = frozenset(["node"])  # the `parts` of a node that can only be drained as a whole

# Changes the jobs' evidence, by the processes that each look meets.
Revise = Callable[[list[Job], list[Process]], list[Job]]


class Scheduler(ABC):
    name: str
    details: type[Any]  # the named tuple that its hooks keep in a tracked job

    # Process names are as the kernel has them, cut at 15 bytes.
    supervisors: tuple[str, ...] = ()  # processes that each run one job
    daemons: tuple[str, ...]
    execution_daemons: tuple[str, ...]  # of those: a compute node runs one
    submit_daemons: tuple[str, ...] = ()  # of those: people work on a host that runs one
    accounts: tuple[str, ...] = ()  # the usual names of those that its daemons run as
    service_words: tuple[str, ...]  # one of these is in the name of each of its systemd units
    job_cgroups: tuple[str, ...] = ()  # patterns for the cgroups that it makes; group 1 is the id
    traced_exits: tuple[str, ...] = ()  # ftrace filters for the CHLDs that show a job's end
    task_clients: tuple[str, ...] = ()  # on TERM these have a job's tasks killed, on any node
    adopted_logins: str = ""  # a part of the path of a job's cgroup for the logins that it adopts

    program: str  # a command that no other scheduler has; the rest lie beside it
    program_of_heir: str = ""  # where this lies beside `program`, all are another scheduler's
    replaces: str = ""  # a scheduler whose hooks an earlier release wired for this one's jobs
    settings: tuple[str, ...]  # variables by which its commands find their server
    command_variables: Mapping[str, str] = {}  # what we set, so that we can read their output

    forwarded: tuple[str, ...] = ()  # variables that only a job has, which ssh is to forward
    hints: tuple[str, ...] = ()  # variables that people export in their own shells too
    variables: tuple[str, ...] = ()  # any others that `marks_of` and `job_named` read
    run_variables: tuple[str, ...] = ()  # those that differ from one run of a job to the next

    has_queues = True
    unseen_account = UNKNOWN_ACCOUNT  # that of a job which no hook saw start
    tells_hooks_names = True  # if not, an `Answer` gives a job's name
    lists_every_job = True  # `RunningJobs.listing` misses no job that is on any node
    needs_root_ssh = False  # a job's first node has to call its others

    globus_name = ""  # what Globus calls it, if Globus hands jobs to it
    globus_id = ""  # a pattern for a job's id in Globus's state files; group 1 is its number
    ids_name_server = False  # after their first dot

    @abstractmethod
    def marks_of(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        """The variables that tell its job, each as `model.mark` makes it."""

    @abstractmethod
    def job_named(self, environment: Mapping[str, str]) -> Name | None:
        """The job that an environment says it is of. The owner can forge it."""

    @abstractmethod
    def mark_of(self, job: Job) -> str:
        """The key of a job in `RunningJobs.listing`."""

    @abstractmethod
    def wiring(self) -> Wiring:
        """What `install` has wired on this node."""

    @abstractmethod
    def running_jobs(self) -> RunningJobs: ...

    @abstractmethod
    def server(self) -> Server: ...

    @abstractmethod
    def installer(self) -> Installer: ...

    @abstractmethod
    def limits(self) -> Limits: ...

    # Parts that some schedulers lack.

    def is_its_tmpdir(self, job: Job, name: str) -> bool:
        """Whether it makes a folder of this name for the job, and removes it by itself."""
        return False

    def history(self) -> History | None:
        return None

    def node_names(self) -> Collection[str]:
        """All that it lists as its nodes now. Raises Failure."""
        drain = self.drain()
        return drain.node_states() if drain else ()

    def accounting(self) -> Accounting | None:
        return None

    def drain(self) -> Drain | None:
        return None

    def central_wiring(self) -> CentralWiring | None:
        return None

    def own_config(self) -> OwnConfig | None:
        return None

    def without_hooks(self) -> WithoutHooks | None:
        return None

    # What most schedulers have no need to change.

    def may_run_here(self) -> bool:
        """False where its daemons' names and its jobs' variables would be another scheduler's."""
        return True

    def hints_of(self, job: Job) -> tuple[str, ...]:
        """The marks of the `hints` in that job's processes."""
        return tuple(mark(variable, job.id) for variable in self.hints)

    def wiring_by_hand(self, tracked: TrackedJob, installed: Wiring) -> Wiring:
        """For a job whose hooks `install` did not wire. They serve every queue until it does."""
        return installed or POLICY_ALONE

    def hosts_of_nodes(self) -> dict[str, str] | None:
        """By the name of each node that takes jobs, if it keeps such a list. Raises Failure."""
        if not (drain := self.drain()):
            return None
        return {name: name for name, state in drain.node_states().items() if state.parts}

    def site_accounts(self) -> list[str]:
        """Accounts that this site has chosen for its daemons. May block."""
        return []

    def has_files_of(self, name: Name) -> bool:
        """Whether a job is on this node. A supervisor of it would have been found. May block."""
        return False

    def holds_attempt(self, tracked: TrackedJob, ended: Job) -> bool:
        """Whether this node still holds that very run, as it never heard of its end. May block."""
        return False

    def held_up_jobs(self, processes: Sequence[Process], patience: float) -> set[str]:
        """The ids of jobs that it is ending, and that have no task left here. Raises Failure."""
        return set()

    def continue_supervisor(self, tracked: TrackedJob) -> str:
        """Continues a supervisor that we left stopped, and says so. Most adapters stop none."""
        return ""

    def reviser(self, job: Job, facts: Any) -> Revise | None:
        """For `reap`: evidence that only the processes can give. `facts` are a `PastJob`'s."""
        return None

    def events_of_unseen_end(self, tracked: TrackedJob) -> list[Event]:
        """What shows here of an end that no hook has recorded yet. May block."""
        return []

    def ask_causes(self, ends: Sequence[RecordedEnd], patience: float) -> dict[RecordedEnd, Answer]:
        """The word of its server or accounting on those ends that it knows. Raises Failure."""
        return {}

    def recorded_labels(self, label: str) -> dict[str, str]:
        """Where users and records call jobs differently: the records' labels, by the users'."""
        return {}

    def trial_command(self, name: str, host: str, queue: str) -> list[str]:
        """For `doctor --trial`: a command that submits its input, and prints the job's id."""
        return []

    # What all schedulers share.

    def details_from(self, stored: Mapping[str, Any]) -> Any:
        """The `details` of a tracked job, from its file. None if no hook of its own made it."""
        given = {field: stored[field] for field in self.details._fields if field in stored}
        return self.details(**given) if given else None

    def with_marks(self, job: Job) -> Job:
        """The job, tracked by the variables that its id gives it."""
        return job.tracked_by(marks=(self.mark_of(job),), hints=self.hints_of(job))

    def past_job(
        self,
        job_id: str,
        task: str,
        label: str,
        *,
        uid: int,
        owner: str,
        nodes: tuple[str, ...],
        name: str = "",
        queue: str = "",
    ) -> Job:
        """A job as its server tells of it. Only a node knows its boot and its start there."""
        job = Job(self.name, job_id, uid, boot_id="", start=0, task=task, label=label)
        return job._replace(
            owner=owner, name=name, queue=queue, nodes=nodes, account=self.unseen_account
        )


class RunningJobs(Protocol):
    """Which jobs are on this node, for `ps` and `sweep`."""

    def state_of(self, tracked: TrackedJob) -> str:
        """LIVE, OVER, UNKNOWN or STARTING, by this node's files, if no supervisor lives."""

    def lost(self, tracked: TrackedJob) -> TrackedJob:
        """With only the evidence that still holds, as nobody saw when the job ended."""

    def untracked(self, processes: Sequence[Process]) -> Iterable[Job]:
        """The jobs under these processes of root's, of which no hook has told. May block."""

    def listing(self, patience: float) -> dict[str, Listed]:
        """The jobs that run, by `mark_of`, from one question. Raises Failure on any doubt."""


class Server(Protocol):
    def queued_jobs(self, patience: float) -> Queue:
        """Every job, waiting and held ones too. Raises Failure on any doubt."""


class History(Protocol):
    def look_up(self, label: str, job_id: str, task: str) -> PastJob | None:
        """For `reap`: whose a job was, where it ran, and whether it still does."""


class Accounting(Protocol):
    """For `why`, where no record is to be had. It needs no wiring and no rights, and may block.

    None means that the scheduler knows no such job. Each raises Failure if it could not be asked,
    and `commands.NotInstalled` if this host belongs to no cluster of its.
    """

    def find(self, label: str, job_id: str, task: str, patience: float) -> Accounted | None:
        """The latest job of that id. Raises UsageError for an array with no task."""

    def latest_failure(self, uid: int, since: float, patience: float) -> Accounted | None: ...


class Drain(Protocol):
    """Takes nodes out of service and puts them back, for `reboot`."""

    NOTE: str  # what marks a drain as ours; empty if the scheduler keeps no note

    def node_states(self) -> dict[str, NodeState]: ...

    def drain(self, node: str, parts: Collection[str], node_state: NodeState, /) -> None: ...

    def resume(self, node: str, parts: Collection[str], node_state: NodeState, /) -> None: ...

    def set_note(self, node: str, note: str, /) -> None:
        """Of a drained node. It is not called if `NOTE` is empty."""


class Installer(Protocol):
    """Wires one node for `install` and `uninstall`, and checks it for `doctor`. ssh has one too."""

    def on_node(self, wanted: InstallRequest, order: Any) -> Plan:
        """`order` is what `CentralWiring.centrally` has for the node."""

    def examine(self, policy: Policy, reinstall: str) -> Iterable[Finding]:
        """`reinstall` is the command that wires the node again, with the same modes."""

    def hooks_in_force(self) -> Iterable[str]:
        """The commands that the scheduler runs as hooks here, ours or not."""


class OwnKill(NamedTuple):
    what: str
    mend: str  # a command


class Limits(Protocol):
    """What the scheduler's settings allow a policy, for `doctor`. Each raises Failure on doubt."""

    def queue_names(self, patience: float) -> Collection[str]:
        """Of the whole cluster. It runs where the command was given."""

    def before_kill(self, queue: str, needed: float) -> TimeLimit | None:
        """What gives a deleted job less than `needed` seconds between its warning and KILL."""

    def own_kill(self) -> OwnKill | None:
        """What the scheduler itself kills at a job's end, which no policy can spare."""


class CentralWiring(Protocol):
    """Wiring that needs rights on the scheduler. It runs where the command was given."""

    def survey(self) -> dict[str, Any]:
        """On the node, for `centrally`."""

    def centrally(self, wanted: InstallRequest, state: dict[str, Any]) -> Central: ...

    def examine_centrally(self, node: str, modes: Wiring) -> Iterable[Finding]:
        """`modes` is that node's own `wiring`."""


class OwnConfig(Protocol):
    """For sites that write the scheduler's config themselves. The `Installer` obeys `method`."""

    def config_lines(self, wanted: InstallRequest) -> list[str]:
        """What they have to put in it."""


class WithoutHooks(Protocol):
    """For a scheduler that runs no hook as root: `sweep` starts and ends its records."""

    def start_records(self, policy: Policy, *, dry_run: bool) -> list[TrackedJob]: ...

    def ending(self, tracked: TrackedJob) -> Ending: ...


class Name(NamedTuple):
    """A job as an environment names it."""

    scheduler: str
    id: str
    task: str
    label: str
    mark: str


class Listed(NamedTuple):
    """A job in its scheduler's list of those that run."""

    label: str
    nodes: tuple[str, ...]


class Ending(NamedTuple):
    """What an end hook knows of how the job ended."""

    how: str = EXITED
    exit_status: int | None = None
    signal: str = ""  # that the job's top process died of
    supervisor_signal: str = ""
    top_pid: int = 0
    facts: Sequence[Event] = ()  # from the scheduler's own files


class RecordedEnd(NamedTuple):
    """An attempt whose record does not tell what ended it, or who asked for that."""

    id: str
    task: str
    uid: int
    started: float  # seconds since the epoch, by its first node's clock
    ended: float
    exit_status: int | None
    cause: str  # as far as the record tells; empty if only its name is wanted
    ordered: float | None = None  # when its node saw the scheduler ask for its end, if it did
    name: str = ""
    log_was_read: bool = False  # the log that its scheduler keeps on that node


class Answer(NamedTuple):
    """What a scheduler says of a `RecordedEnd`. It overrules only a `provisional` order."""

    cause: str
    text: str
    advice: str = ""
    evidence: str = ""  # what was read, and where
    cancelled_by: str = ""  # the name of the account that asked for the end
    exit_status: int | None = None
    name: str = ""
    label: str = ""  # the job as its users name it


class PastJob(NamedTuple):
    """What a scheduler remembers of a job."""

    job: Job
    started: float  # seconds since the epoch; 0 if not known
    places: tuple[str, ...]  # where it may have left something
    running: bool | None  # None if nobody can say
    ended: float | None = None  # only where the scheduler could not confirm the end
    doubt: str = ""
    facts: Any = None  # for the adapter's `reviser` on each node


class Accounted(NamedTuple):
    """One run of a job, on its scheduler's word alone."""

    scheduler: str
    label: str
    uid: int  # -1 if its owner's account is gone
    user: str
    name: str
    state: str  # WAITING, LIVE or OVER
    nodes: tuple[str, ...] = ()  # its first node first; none if it has not run
    started: float = 0.0  # seconds since the epoch; 0 if not known
    ended: float = 0.0
    answer: Answer = Answer("", "")  # of one that is over
    doubt: str = ""  # why one of the scheduler's sources gave no answer

    @property
    def running(self) -> bool:
        return self.state == LIVE


class Queue(NamedTuple):
    numbers: set[str]  # of every job in it; an array or a cluster has one
    servers: frozenset[str] = frozenset()  # the short names that it speaks for, where ids have any


class NodeState(NamedTuple):
    parts: frozenset[str]  # what can be drained on its own: its queue instances, or the node
    closed: frozenset[str]  # those that are, by anyone
    jobs: int  # sisters' and slaves' too, and suspended ones
    note: str = ""


class Change(NamedTuple):
    """One step of `install`, which a dry run only describes."""

    description: str
    make: Callable[[], object]


class Plan(NamedTuple):
    changes: list[Change]
    advice: Sequence[str] = ()
    stays_wired: bool = False  # after an uninstall of some queues only


class InstallRequest(NamedTuple):
    target: str
    queues: Sequence[str]
    dry_run: bool
    observe: bool = False
    remove: bool = False
    environment: Any = None  # what finds the scheduler's commands where `install` was typed
    image: bool = False  # no daemon runs from these files: look for none, and signal none
    method: str = ""  # DROP_IN or KEEP_CONFIG, for a scheduler with an `OwnConfig`

    def to_json(self) -> dict[str, Any]:
        """Without the fields that have their default, as release ce4048b refuses later ones."""
        fields, defaults = self._asdict().items(), self._field_defaults.items()
        return {name: value for name, value in fields if (name, value) not in defaults}

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> InstallRequest:
        """The sender may have a later release, whose new fields are passed over."""
        return cls(**{name: sent[name] for name in cls._fields if name in sent})


class Central(NamedTuple):
    """Changes to the scheduler's own configuration, around those that the node makes."""

    before: Sequence[Change] = ()
    order: Any = None  # what the node is told, as JSON can hold it
    after: Sequence[Change] = ()
    advice: Sequence[str] = ()


class TimeLimit(NamedTuple):
    name: str  # as the admin knows it
    seconds: float
    mend: str  # a command


class Finding(NamedTuple):
    """One thing that `doctor` reports."""

    check: str  # a name that scripts can rely on
    problem: str
    mend: str  # a command
    is_fault: bool = True  # or only worth knowing


def find(name: str) -> Scheduler | None:
    """None for the jobs of `run` and of rules, which have no scheduler."""
    return REGISTERED.get(name)


def every() -> list[Scheduler]:
    return list(REGISTERED.values())


def gathered(field: Callable[[Scheduler], Iterable[str]]) -> tuple[str, ...]:
    """What all schedulers have in one field, each value once."""
    return tuple(dict.fromkeys(each for scheduler in every() for each in field(scheduler)))
