"""The policy as values, with the built-in defaults. conf/jobreaper.yaml explains each."""

from __future__ import annotations

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Stage

ENFORCE = "enforce"
OBSERVE = "observe"
REPORT = "report"
REAP = "reap"


class Rule(NamedTuple):
    name: str
    program: str = ""
    command: str = ""  # a regular expression
    max_age: float | None = None
    max_count: int | None = None
    action: str = REPORT
    in_jobs: bool = False
    jobs_gone: bool = False  # only Globus job managers whose jobs have all left the queue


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
    remove_ipc: bool = False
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
    reboot: Reboot = Reboot()
    queues: tuple[tuple[str, dict[str, Any]], ...] = ()

    def for_queue(self, queue: str) -> Policy:
        return self._replace(**dict(self.queues).get(queue, {}))
