"""The policy as values, with the built-in defaults. conf/jobreaper.yaml explains each."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import ProgramStages, Stage

ENFORCE = "enforce"
OBSERVE = "observe"
REPORT = "report"
REAP = "reap"

# The mode that `install` gave each queue on this node. With nothing wired it is empty.
Wiring = Mapping[str, str]

EVERY_QUEUE = "*"  # stands for each queue that a wiring does not name
UNWIRED = "unwired"  # the mode of a queue that is an exception to EVERY_QUEUE

# For `run`, and for hooks that were wired by hand.
POLICY_ALONE: Wiring = {EVERY_QUEUE: ENFORCE}


class Rule(NamedTuple):
    name: str
    program: str = ""
    command: str = ""  # a regular expression
    max_age: float | None = None
    max_count: int | None = None
    action: str = REPORT
    in_jobs: bool = False
    jobs_gone: bool = False  # only Globus job managers whose jobs have all left the queue
    user_gone: bool = False  # only processes of users who have no job and no login on the node


class Spare(NamedTuple):
    """Each key that is given must match, by any one of its values."""

    name: str
    max_age: float
    user: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    account: tuple[str, ...] = ()
    queue: tuple[str, ...] = ()
    program: tuple[str, ...] = ()
    command: str = ""  # a regular expression


class Reboot(NamedTuple):
    command: str = ""
    cleanup: str = ""
    health_check: str = ""
    max_out: int = 1
    max_failures: int = 1
    return_within: float = 1800.0
    healthy_within: float = 900.0
    max_uptime: float = 0.0
    stuck: str = "ignore"
    nodes: str = ""
    scheduler: str = ""


class Policy(NamedTuple):
    mode: str = ENFORCE
    stages: tuple[Stage, ...] = (
        Stage("TERM", "launchers", 2.0),
        Stage("TERM", "all", 5.0),
        Stage("KILL", "all", 10.0),
    )
    launchers: tuple[str, ...] = (
        "mpirun",
        "mpiexec",
        "mpirun.openmpi",
        "mpiexec.openmpi",
        "mpirun.mpich",
        "mpiexec.mpich",
        "mpiexec.hydra",
        "mpirun_rsh",
        "orterun",
        "prterun",
        "charmrun",
        "srun",
        "torchrun",
    )
    owner_report: bool = True
    other_nodes: bool = True
    ssh_timeout: float = 5.0
    scratch: str = ""
    scratch_tmpdir: bool = False
    remove_ipc: bool = False
    remove_tmp: bool = False
    reap_system_jobs: bool = False
    spool: str = "/var/spool/jobreaper"
    log: str = "/var/log/jobreaper.log"
    expire_after: float = 90 * 86400.0
    spool_limit: int = 1 << 30
    devices: tuple[str, ...] = (
        "/dev/mx*",
        "/dev/open-mx",
        "/dev/infiniband/*",
        "/dev/hfi1*",
        "/dev/ipath*",
        "/dev/cxi*",
        "/dev/nvidia[0-9]*",
        "/dev/kfd",
        "/dev/dri/*",
        "/dev/accel/*",
    )
    signal_witness: bool = False
    metrics_file: str = ""
    rules: tuple[Rule, ...] = ()
    spare: tuple[Spare, ...] = ()
    reboot: Reboot = Reboot()
    program_stages: ProgramStages = ()
    max_grace: float = 0.0
    queues: tuple[tuple[str, dict[str, Any]], ...] = ()
    archive: str = "/var/lib/jobreaper/archive.sqlite"  # or a URL, which may hold a password
    archive_expire_after: float = 730 * 86400.0
    is_broken: bool = False  # no key: the files could not be read, and these are the defaults

    def for_queue(self, queue: str) -> Policy:
        own = dict(self.queues).get(queue, {})
        programs = {**dict(self.program_stages), **dict(own.get("program_stages", ()))}
        with_stages = tuple((name, stages) for name, stages in programs.items() if stages)
        return self._replace(**{**own, "program_stages": with_stages})
