"""MPI launchers that would cut their ranks' grace short.

Open MPI KILLs its ranks a second after its TERM, or as soon as one of them has left, and MPICH
does the latter too. So the stages hold these programs still while their ranks save.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from jobreaper.kernel import proc
from jobreaper.model import Verdict

HEAD_START = 0.5  # seconds that such a launcher may run after its TERM
SHARE_OF_WAIT = 0.75  # the rest is for a script that cleans up once its launcher has ended

_PROGRAMS = {"orterun", "orted", "prterun", "prte", "prted", "mpiexec.hydra", "hydra_pmi_proxy"}


def hasty(verdicts: Sequence[Verdict]) -> list[Verdict]:
    parents = {verdict.process.ppid for verdict in verdicts}
    return [
        verdict
        for verdict in verdicts
        if verdict.process.pid in parents
        and os.path.basename(proc.program(verdict.process.pid)) in _PROGRAMS
    ]


def ranks_of(launchers: Sequence[Verdict], verdicts: Sequence[Verdict]) -> list[Verdict]:
    """`verdicts` are youngest first, as a search gives them."""
    pids = {verdict.process.pid for verdict in launchers}
    below = set(pids)
    for verdict in reversed(verdicts):
        if verdict.process.ppid in below:
            below.add(verdict.process.pid)
    below -= pids
    return [verdict for verdict in verdicts if verdict.process.pid in below]
