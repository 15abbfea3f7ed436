"""The policy as values, with the built-in defaults. conf/jobreaper.yaml explains each."""

from __future__ import annotations

from typing import Any, NamedTuple

from jobreaper.model import Stage

ENFORCE = "enforce"
OBSERVE = "observe"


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
    spool: str = "/var/spool/jobreaper"
    log: str = "/var/log/jobreaper.log"
    queues: tuple[tuple[str, dict[str, Any]], ...] = ()

    def for_queue(self, queue: str) -> Policy:
        return self._replace(**dict(self.queues).get(queue, {}))
