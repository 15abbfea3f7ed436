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

from jobreaper import config, units
from jobreaper.config.policy import Policy
from jobreaper.kernel import cgroup, children, folders, proc
from jobreaper.lifecycle import job_end, job_start
from jobreaper.model import Process, ProcessId, TrackedJob
from jobreaper.reaping.decision import Callers
from jobreaper.schedulers import base
from jobreaper.schedulers.sge import adapter, stock
from jobreaper.schedulers.sge.folder import JobFolder
from jobreaper.spool import append
from jobreaper.spool.entries import guarded
from jobreaper.state import job_files

_METHOD_PATIENCE = 2.0
_CLAIM_PATIENCE = 2.0
_SHORT_LIFETIME = 30
_REAP_PATIENCE = 5  # for the helper that started us to let go of its claim
_STOPPED_BY_SYSTEMD = (
    "systemd had stopped the job's scope before this look. The TERM to what was in it was"
    " systemd's, and processes may have ended by that unseen."
)
_FRESH_HELPER = f"import os; from {__name__} import main; os._exit(main())"


def main() -> int:
    verb, key, *arguments = sys.argv[1:]
    os.chdir("/")
    if verb == "parts":
        _reap(key)
        return 0
    if verb == "snapshot":
        signal.alarm(_SHORT_LIFETIME)  # nobody waits for this one
    policy, fault = config.load_for_hook()
    tracked = None
    try:
        if (tracked := job_files.load(key)) is None:
            raise LookupError(f"{job_files.FOLDER} has lost the job {key}")
        if verb in ("terminate", "end"):
            job_end.note_newly_broken_policy([tracked], policy, fault)
        # The claim keeps `sweep` off a job that is being ended, and off its held shepherd.
        with job_files.claim([key] if verb in ("terminate", "end") else [], _CLAIM_PATIENCE):
            return _VERBS[verb](tracked, policy, *arguments) or 0
    except Exception as error:
        job_start.note_fault(tracked, policy, "hook_failed", f"{verb}: {error!r}")
        return 1


def _snapshot(tracked: TrackedJob, policy: Policy) -> None:
    job_end.snapshot(tracked, policy)


def _relay(tracked: TrackedJob, policy: Policy, name: str) -> None:
    folder = JobFolder(adapter.details_of(tracked).folder)
    pids = stock.signal_detached(tracked.job, folder, units.signal_number(name))
    job_end.note_signal(tracked, name, pids)


def _observe(tracked: TrackedJob, policy: Policy) -> None:
    if tracked.state == job_files.RUNNING:
        _run_stages(tracked, policy, JobFolder(adapter.details_of(tracked).folder), "the scheduler")


def _group(tracked: TrackedJob, policy: Policy, group: str) -> None:
    """The script has ended, and the wrapper holds the shepherd just before it KILLs this group."""
    from jobreaper.lifecycle import before_kill
    from jobreaper.schedulers.sge import scope, script_end, time_limit

    folder = JobFolder(adapter.details_of(tracked).folder)
    session = script_end.script_session(folder)
    doomed_group = int(group) or script_end.command_group(folder)
    is_in_scope = scope.holds([script_end.doomed_scope(folder)])

    def is_doomed(process: Process) -> bool:
        is_in_group = 0 < doomed_group == process.pgid or 0 < session == process.sid
        return is_in_group or is_in_scope(process) or script_end.kills_whole_job(folder)

    if tracked.state == job_files.RUNNING:
        time_left = partial(time_limit.time_left, tracked.job, folder)
        before_kill.warn(tracked, policy, is_doomed, by="shepherd_cmd", time_left=time_left)


def _terminate(tracked: TrackedJob, policy: Policy) -> int:
    import socket

    from jobreaper.kernel import libc
    from jobreaper.schedulers.sge import handover

    folder = JobFolder(adapter.details_of(tracked).folder)
    shepherd = _shepherd(tracked, folder)
    with socket.socket(fileno=os.dup(0)) as connection:
        method = [p.id for p in proc.lineage(handover.caller(connection), 2) if p.id != shepherd]
        if job_end.observes(tracked, policy):
            if tracked.state == job_files.RUNNING:
                _run_stages(tracked, policy, folder, "terminate_method", method)
            connection.send(handover.OBSERVING)
            return handover.DECLINED
        connection.send(handover.TAKEN)
    # The shepherd accounts the usage of the child that it reaps last, which must be the job.
    deadline = time.monotonic() + _METHOD_PATIENCE
    while any(proc.basics(each.pid) for each in method) and time.monotonic() < deadline:
        time.sleep(0.002)
    # It kills the job's process group as soon as the script dies, so it must not see that yet.
    with libc.supervisor_held(shepherd):
        tracked = _run_stages(tracked, policy, folder, "terminate_method")
    # The stages spare even the job's top process if it is a daemon. The `|| kill` must then end it.
    top = None if folder.is_qrsh else proc.basics(folder.number_in("job_pid"))
    return int(top is not None and top.alive and top.id not in tracked.stuck)


def _run_stages(
    tracked: TrackedJob,
    policy: Policy,
    folder: JobFolder,
    by: str,
    method: Sequence[ProcessId] = (),
) -> TrackedJob:
    from jobreaper.schedulers.sge import scope, script_end

    doomed_scope = script_end.doomed_scope(folder)
    # A site's wrapper may stand between ours and the shepherd.
    supervisors = tuple(
        dict.fromkeys((*tracked.job.tracking.supervisors, _shepherd(tracked, folder)))
    )
    return job_end.terminate(
        tracked._replace(job=tracked.job.tracked_by(supervisors=supervisors)),
        policy,
        by=by,
        main=folder.number_in("job_pid"),
        callers=Callers({os.getpid(), *(each.pid for each in method)}, names=folder.starters),
        is_doomed=scope.holds([doomed_scope]) if doomed_scope else None,
    )


def _shepherd(tracked: TrackedJob, folder: JobFolder) -> ProcessId:
    """The wrapper's child, unless that is a site's wrapper which has started it in turn."""
    child = tracked.job.tracking.supervisors[1]
    line = [process.id for process in proc.lineage(folder.number_in("pid"), 8)]
    return line[-1] if child in line else child


def _end(tracked: TrackedJob, policy: Policy, wait_status: str, signals_seen: str = "0") -> None:
    folder = JobFolder(adapter.details_of(tracked).folder)
    ending = base.Ending(
        exit_status=folder.exit_status(),
        signal=folder.fatal_signal(),
        top_pid=folder.number_in("job_pid"),
    )
    if os.WIFSIGNALED(status := int(wait_status)):
        death = units.describe_signal(os.WTERMSIG(status))
        ending = ending._replace(how=base.SUPERVISOR_LOST, supervisor_signal=death)
    is_warned = folder.config.get("notify", "0") != "0"  # it may exit 0 on a TSTP that we never saw
    was_signalled = bool(int(signals_seen)) or tracked.state != job_files.RUNNING
    if ending.exit_status != 0 or status or was_signalled or is_warned:
        from jobreaper.schedulers.sge import logs

        examine = partial(
            logs.examine,
            folder,
            adapter.details_of(tracked).messages_from,
            ending.signal,
            shepherd_status=os.WEXITSTATUS(status),
            was_signalled=was_signalled,
            record=f"{tracked.spool}/{append.record_name(tracked.job)}",
        )
        ending = ending._replace(facts=guarded(examine))
    if job_end.observes(tracked, policy) and adapter.details_of(tracked).took_group_kill:
        _relay(tracked, policy, "KILL")
    if not tracked.job.part:
        _end_all([tracked], policy, ending)
    elif job_end.end_part(tracked, policy, ending):
        _reap_when_job_ends(tracked, folder)


def _end_all(jobs: Sequence[TrackedJob], policy: Policy, ending: base.Ending) -> None:
    """What systemd has sent TERM to gets the rest of its grace, and no second TERM."""
    # A part waits only if it has left something, which systemd may have ended by now.
    scopes = {
        each.job.key: path
        for each in jobs
        if (path := each.job.tracking.cgroup) and not each.job.has_our_cgroup
        if each.state == job_files.WAITING or cgroup.members(path)
    }
    if not scopes:
        job_end.end(jobs, policy, ending)
        return
    from jobreaper.schedulers.sge import scope

    stopped = scope.stopped(scopes.values())
    unchecked = {key: _STOPPED_BY_SYSTEMD for key, path in scopes.items() if path in stopped}
    job_end.end(jobs, policy, ending, unchecked=unchecked, has_had_term=scope.holds(stopped))


def _reap_when_job_ends(tracked: TrackedJob, folder: JobFolder) -> None:
    """Returns at once. One process waits for all of a job's tasks on this node."""
    key = _key_of_whole(tracked)
    # Opened now: a rescheduled job may soon have a new folder under the same name.
    try:
        handle = os.open(folder.whole_job, os.O_PATH)
    except FileNotFoundError:
        lifetime = int(job_start.deadline(tracked)) + _REAP_PATIENCE
        children.detach(lambda: _reap(key), lifetime=lifetime)
        return
    children.detach(lambda: _await_end(key, folder.whole_job, handle), lifetime=0, keep=[handle])


def _key_of_whole(part: TrackedJob) -> str:
    return part.job._replace(part="").key


def _await_end(key: str, path: str, handle: int) -> None:
    with job_files.claim([f"end of {key}"]) as claimed:
        if not claimed:
            return
        folders.await_removal(path, handle)
    # The library may have been upgraded meanwhile.
    os.execve(sys.executable, [sys.executable, "-I", "-c", _FRESH_HELPER, "parts", key], {})


def _reap(key: str) -> None:
    def waiting() -> list[TrackedJob]:
        parts = (each for each in job_files.load_all(key) if _key_of_whole(each) == key)
        return [part for part in parts if part.state == job_files.WAITING]

    policy, fault = config.load_for_hook()
    with job_files.claim((part.job.key for part in waiting()), _REAP_PATIENCE) as claimed:
        if parts := [part for part in waiting() if part.job.key in claimed]:
            job_start.note_broken_policy(parts[0], policy, fault)
            _end_all(parts, policy, base.Ending())


_VERBS: dict[str, Callable[..., int | None]] = {
    "snapshot": _snapshot,
    "relay": _relay,
    "observe": _observe,
    "group": _group,
    "terminate": _terminate,
    "end": _end,
}
