"""What the wrapper starts another process for: `VERB KEY [ARGUMENT]`.

The wrapper of a running job may be of an older release, so these calls must stay as they are.
`main` may also run in a fork of a wrapper of this release.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

from jobreaper import config, lifecycle, units
from jobreaper.causes.facts import guarded
from jobreaper.kernel import proc
from jobreaper.model import ProcessId
from jobreaper.policy import Policy
from jobreaper.schedulers.sge import site, stock
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import live
from jobreaper.spool.live import Watch

_METHOD_PATIENCE = 2.0
_CLAIM_PATIENCE = 2.0
_SHORT_LIFETIME = 30


def main() -> int:
    verb, key, *arguments = sys.argv[1:]
    os.chdir("/")
    if verb == "snapshot":
        signal.alarm(_SHORT_LIFETIME)  # nobody waits for this one
    policy, fault = config.load_for_hook()
    watch = live.load(key)
    try:
        if watch is None:
            raise LookupError(f"{live.FOLDER} has lost the job {key}")
        if verb in ("terminate", "end"):
            lifecycle.note_newly_broken_policy([watch], policy, fault)
        # The claim keeps `sweep` off a job that is being ended, and off its held shepherd.
        with live.claim([key] if verb in ("terminate", "end") else [], _CLAIM_PATIENCE):
            return _VERBS[verb](site.as_now(watch), policy, *arguments) or 0
    except Exception as error:
        lifecycle.note_fault(watch, policy, "hook_failed", f"{verb}: {error!r}")
        return 1


def _snapshot(watch: Watch, policy: Policy) -> None:
    lifecycle.snapshot(watch)


def _relay(watch: Watch, policy: Policy, name: str) -> None:
    folder = JobFolder(watch.notes["folder"])
    pids = stock.signal_detached(watch.job, folder, units.signal_number(name))
    lifecycle.note_signal(watch, name, pids)


def _observe(watch: Watch, policy: Policy) -> None:
    if watch.state == live.RUNNING:
        _run_stages(watch, policy, JobFolder(watch.notes["folder"]), "the scheduler")


def _terminate(watch: Watch, policy: Policy) -> int:
    import socket

    from jobreaper.kernel import control
    from jobreaper.schedulers.sge import handover

    folder = JobFolder(watch.notes["folder"])
    shepherd = _shepherd(watch, folder)
    with socket.socket(fileno=os.dup(0)) as connection:
        method = [p.id for p in proc.lineage(handover.caller(connection), 2) if p.id != shepherd]
        if lifecycle.observes(watch, policy):
            if watch.state == live.RUNNING:
                _run_stages(watch, policy, folder, "terminate_method", method)
            connection.send(handover.OBSERVING)
            return handover.DECLINED
        connection.send(handover.TAKEN)
    # The shepherd accounts the usage of the child that it reaps last, which must be the job.
    deadline = time.monotonic() + _METHOD_PATIENCE
    while any(proc.basics(each.pid) for each in method) and time.monotonic() < deadline:
        time.sleep(0.002)
    # It kills the job's process group as soon as the script dies, so it must not see that yet.
    with control.held(shepherd):
        _run_stages(watch, policy, folder, "terminate_method")
    return 0


def _run_stages(
    watch: Watch, policy: Policy, folder: JobFolder, by: str, method: Sequence[ProcessId] = ()
) -> None:
    # A site's wrapper may stand between ours and the shepherd.
    supervisors = tuple(dict.fromkeys((*watch.job.supervisors, _shepherd(watch, folder))))
    lifecycle.terminate(
        watch._replace(job=watch.job._replace(supervisors=supervisors)),
        policy,
        by=by,
        main=folder.number_in("job_pid"),
        skip=lambda process: folder.is_starter(process) or process.id in method,
    )


def _shepherd(watch: Watch, folder: JobFolder) -> ProcessId:
    """The wrapper's child, unless that is a site's wrapper which has started it in turn."""
    child = watch.job.supervisors[1]
    line = [process.id for process in proc.lineage(folder.number_in("pid"), 8)]
    return line[-1] if child in line else child


def _end(watch: Watch, policy: Policy, wait_status: str, signals_seen: str = "0") -> None:
    folder = JobFolder(watch.notes["folder"])
    ending = lifecycle.Ending(
        exit_status=folder.exit_status(),
        signal=folder.fatal_signal(),
        top_pid=folder.number_in("job_pid"),
    )
    if os.WIFSIGNALED(status := int(wait_status)):
        death = units.describe_signal(os.WTERMSIG(status))
        ending = ending._replace(how=lifecycle.SUPERVISOR_LOST, supervisor_signal=death)
    is_warned = folder.config.get("notify", "0") != "0"  # it may exit 0 on a TSTP that we never saw
    if ending.exit_status != 0 or int(signals_seen) or is_warned or watch.state != live.RUNNING:
        from jobreaper.schedulers.sge import coroner

        examine = partial(
            coroner.examine, folder, watch.notes.get("messages_from", 0), ending.signal
        )
        ending = ending._replace(facts=guarded(examine))
    if lifecycle.observes(watch, policy) and watch.notes["took_group_kill"]:
        _relay(watch, policy, "KILL")
    if not watch.job.part:
        lifecycle.end([watch], policy, ending)
    elif lifecycle.end_part(watch, policy, ending):
        from jobreaper.schedulers.sge import tasks

        tasks.reap_when_job_ends(watch, folder)


_VERBS: dict[str, Callable[..., int | None]] = {
    "snapshot": _snapshot,
    "relay": _relay,
    "observe": _observe,
    "terminate": _terminate,
    "end": _end,
}
