"""The Epilog's part of the warning: it adds to the record what the job's TaskEpilogs found."""

from __future__ import annotations

import signal
from collections import Counter
from contextlib import suppress
from functools import partial

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.kernel import proc
from jobreaper.lifecycle import job_start
from jobreaper.model import SPARED, Event, TrackedJob
from jobreaper.report import log
from jobreaper.schedulers.slurm import step_notes
from jobreaper.spool import append
from jobreaper.spool.writer import RecordWriter

NOT_WIRED = "Slurm kills what a step leaves, and no TaskEpilog of ours looked first."
MAY_HAVE_KILLED = "Slurm may have killed processes before any hook could look."
ADOPTED = "Slurm kills the logins that pam_slurm_adopt has put into a job before any hook can look."
_NO_REPORT = "A step left processes that Slurm killed, and our TaskEpilog could not list them."
_LONGEST_WAIT = 30
_SSHD_PAM = "/etc/pam.d/sshd"
_MAX_PAM_BYTES = 1 << 20


def adopts_logins() -> bool:
    with suppress(OSError):
        lines = files.read_plain(_SSHD_PAM, _MAX_PAM_BYTES, follow=True).splitlines()
        return any(b"pam_slurm_adopt" in line.partition(b"#")[0] for line in lines)
    return False


def take_reports(job_id: str) -> bytes | None:
    """None if no TaskEpilog is wired. One that has freed the last step may still be at work."""
    if step_notes.read(job_id):
        # The owner can hold that lock, so the wait must not use up the hook's own time.
        lifetime = signal.alarm(2 * _LONGEST_WAIT)
        with suppress(OSError), step_notes.locked(job_id, _LONGEST_WAIT):
            pass
        signal.alarm(lifetime)
    reports = step_notes.read(job_id)
    step_notes.remove(job_id)
    return reports


def add(tracked: TrackedJob, policy: Policy, reports: bytes, gap: str) -> TrackedJob:
    """`gap` is a reason, if the caller has one, why not all that the job left was seen."""
    from jobreaper.schedulers.slurm import step_reports  # a clean job has none

    job = tracked.job
    told = step_reports.parse(reports, job.start / proc.TICKS_PER_SECOND, proc.uptime())
    events = [*told.events, *_cuts(told.cut_by)]
    gap = gap if told.is_whole else _NO_REPORT
    if gap:
        events.append(append.stamped("unchecked", reason=gap))
    writer = RecordWriter(tracked.spool, job)
    writer.lost_start = partial(job_start.late_start, tracked, (), job.start or job.tracking.until)
    writer.add_stamped(events)
    writer.flush()
    job_start.log_lost_events(writer, job, policy)
    if servers := [{**each, "of": job.label} for each in events if each["event"] == "server"]:
        from jobreaper.schedulers.slurm import lost_servers

        lost_servers.tell_of_reported(tracked, servers)
    leftovers = [each for each in events if each["event"] == "leftover"]
    if counts := Counter(each["fate"] for each in leftovers):
        log.write(policy.log, "info", "leftovers_found", job, owners_word=True, **counts)
    left_behind = any(each["detached"] and each["fate"] != SPARED for each in leftovers)
    return tracked._replace(left_behind=tracked.left_behind or left_behind)


def _cuts(limits: list[str]) -> list[Event]:
    """In our own words: the report only chooses among them."""
    return [
        append.stamped(
            "fault", error=f"the grace was cut short by {text}", limit=limit, owners_word=True
        )
        for limit, text in step_notes.LIMITS.items()
        if limit in limits
    ]
