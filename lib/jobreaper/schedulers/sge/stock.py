"""What Grid Engine would have done, for where we stand in its way but must change nothing."""

from __future__ import annotations

import os
import re
import signal

from jobreaper import units
from jobreaper.config.policy import Policy
from jobreaper.kernel import signals
from jobreaper.model import GROUP, Job
from jobreaper.reaping.decision import Orders
from jobreaper.reaping.search import Search, own_callers
from jobreaper.schedulers.sge.folder import JobFolder


def signal_detached(job: Job, folder: JobFolder, number: int) -> list[int]:
    """The shepherd's pass over the extra group id, less the groups that it signals anyway.

    Like the shepherd it passes over root's processes. It also passes over what the gate spares.
    """
    orders = Orders(Policy(reap_system_jobs=True), callers=own_callers())
    members = [
        verdict.process
        for verdict in Search([job.tracked_by(marks=(), hints=())], orders).look()
        if GROUP in verdict.evidence and not verdict.objection and verdict.process.uid != 0
    ]
    top = folder.number_in("job_pid")
    reached = {top}
    if folder.is_qrsh:  # the shepherd signals the group of the starter's child
        starters = {process.pid for process in members if process.name in folder.starters}
        reached |= {process.pgid for process in members if process.ppid in starters}
    shepherd = folder.number_in("pid")
    # A site's method, which the shepherd may just have started, holds the group id too.
    reached |= {process.pgid for process in members if process.ppid == shepherd}
    detached = (process for process in members if process.pgid not in reached)
    return [process.pid for process in detached if signals.pass_on(process.id, number)]


def terminate(folder: JobFolder, job: Job, method: str, job_pid: int) -> None:
    """Ends a job by a queue's terminate method: "NONE", a signal, or a script."""
    if method.startswith("/"):
        values = {**folder.config, "job_pid": str(job_pid)}
        values.update(sge_root=os.getenv("SGE_ROOT", ""), sge_cell=os.getenv("SGE_CELL", ""))
        command = re.sub(r"\$([a-z_]+)", lambda name: values.get(name[1], name[0]), method)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        os.execv("/bin/sh", ["sh", "-c", f"{command}\nexit 0"])  # its status never counted
    chosen = signal.SIGKILL if method.upper() == "NONE" else units.signal_number(method)
    signals.pass_on_to_group(job_pid, chosen)
    if folder.has_group_kill:
        signal_detached(job, folder, chosen)
