"""Whose a process is, and by what evidence. Pure. Whether it may get a signal is `decision`'s."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from jobreaper import model
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Accounts, Job, Process, Verdict
from jobreaper.schedulers import marks

# For each ssh login that concerns a job: the job, and any reason not to end the login with it.
Logins = Mapping[str, tuple[Job, str]]


class Tie(NamedTuple):
    process: Process
    job: Job
    evidence: tuple[str, ...]  # strongest first


class Index:
    """The jobs by each kind of evidence, so that many jobs cost no more than one."""

    def __init__(self, jobs: Iterable[Job], logins: Logins) -> None:
        jobs = sorted(jobs, key=lambda job: job.start)  # of two that shared a mark, the later wins
        self.logins = logins
        self.cgroups = {job.tracking.cgroup: job for job in jobs if job.tracking.cgroup}
        self.named = {each: job for job in jobs for each in job.tracking.named}
        self._groups: dict[int, list[Job]] = {}  # all that have had the id, the latest first
        for job in (each for each in reversed(jobs) if each.tracking.group):
            self._groups.setdefault(job.tracking.group, []).append(job)
        self._tags = {job.tracking.tag: job for job in jobs if job.tracking.tag}
        self._anchors = {job.tracking.anchor.pid: job for job in jobs if job.tracking.anchor}
        self._marks = {mark: job for job in jobs for mark in job.tracking.marks}
        # Anybody can carry a mark, so one may name a job for each uid.
        self._own_marks = {(mark, job.uid): job for job in jobs for mark in job.tracking.marks}
        self._hints = {hint: job for job in jobs for hint in job.tracking.hints}

    def claims(self, process: Process, elders: Mapping[int, Verdict]) -> list[tuple[Job, str]]:
        """Each job that some evidence points to, with that evidence, strongest first."""
        found = list(self._all_claims(process, elders))
        return [
            (job, evidence)
            for job, evidence in found
            if not _is_too_old(process, job, evidence)
            and not _has_lapsed(process, job, evidence, beside=found)
        ]

    def _all_claims(
        self, process: Process, elders: Mapping[int, Verdict]
    ) -> Iterator[tuple[Job, str]]:
        if job := self.named.get(process.id):
            yield job, job.tracking.named_by
        if job := self._innermost(process.cgroup) or self._innermost(process.freezer):
            yield job, model.CGROUP
        for group in process.groups:
            for job in self._groups.get(group, ()):
                yield job, model.GROUP
        if job := self._tags.get(process.tag):
            yield job, model.TAG
        if process.login in self.logins:
            yield self.logins[process.login][0], model.LOGIN
        parent, leader = elders.get(process.ppid), elders.get(process.sid)
        if job := self._anchors.get(process.ppid):
            yield job, model.ANCESTRY
        elif parent and _passes_on(parent, process):
            yield parent.job, model.ANCESTRY
        elif leader and _passes_on(leader, process):
            yield leader.job, model.SESSION
        for mark in process.marks:
            job = self._own_marks.get((mark, process.uid)) or self._marks.get(mark)
            if job and not marks.are_of_another_run(process.marks, job.tracking.marks):
                yield job, model.MARK
        for mark in process.marks:
            job = self._hints.get(mark)
            if job and not _has_other_marks(process, job):
                yield job, model.HINT

    def _innermost(self, cgroup: str) -> Job | None:
        while cgroup and cgroup not in self.cgroups:
            cgroup = cgroup.rpartition("/")[0]
        return self.cgroups.get(cgroup)


def attribute(
    process: Process, index: Index, elders: Mapping[int, Verdict], accounts: Accounts
) -> Tie | None:
    """`elders` are the verdicts on older processes, by pid. The strongest evidence wins."""
    if not (claims := index.claims(process, elders)):
        return None
    job, strongest = claims[0]
    # A group id, or a cgroup that the scheduler made, passes from job to job. A tag does not.
    is_reusable = strongest == model.GROUP or (strongest == model.CGROUP and not job.has_our_cgroup)
    if is_reusable and has_other_tag(process, job):
        job = next((claimant for claimant, kind in claims if kind == model.TAG), job)
    kinds = [kind for claimant, kind in claims if claimant is job or claimant.key == job.key]
    evidence = tuple(dict.fromkeys(kinds))
    # Another account's process is worth a line in the record only if it lies inside the job.
    is_inside = model.CGROUP in evidence or model.ANCESTRY in evidence
    if not is_inside and not accounts.belongs_to(process.uid, job.uid):
        return None
    # `qsub -V` gives a job the variables of the job that submits it, but a tag of its own.
    if evidence[0] in (model.MARK, model.HINT) and has_other_tag(process, job):
        return None
    return Tie(process, job, evidence)


def has_tag(process: Process, job: Job) -> bool:
    return job.tracking.tag != 0 and process.tag == job.tracking.tag


def has_other_tag(process: Process, job: Job) -> bool:
    return process.tag not in (0, job.tracking.tag, job.tracking.outer_tag)


def _is_sure(process: Process, job: Job, claims: Iterable[tuple[Job, str]]) -> bool:
    kinds = (evidence for claimant, evidence in claims if claimant.key == job.key)
    return any(k in (model.CGROUP, model.TAG) and not _has_lapsed(process, job, k) for k in kinds)


def _is_too_old(process: Process, job: Job, evidence: str) -> bool:
    """A login that several jobs share may be older than the last of them."""
    if process.start >= job.start:
        return False
    return evidence not in (job.tracking.named_by, model.CGROUP, model.LOGIN)


def _has_lapsed(
    process: Process, job: Job, evidence: str, *, beside: Iterable[tuple[Job, str]] = ()
) -> bool:
    """Whether a later job may have had this evidence by the time that the process started.

    `beside` are all claims on the process. The job's cgroup or tag among them settles the doubt.
    """
    if evidence == model.TAG:
        return 0 < job.tracking.tag_until < process.start
    if evidence == model.CGROUP:
        return 0 < job.tracking.cgroup_until < process.start and not has_tag(process, job)
    is_late = 0 < job.tracking.until < process.start
    is_reusable = evidence in (model.GROUP, model.MARK, model.HINT)
    return is_late and is_reusable and not _is_sure(process, job, beside)


def _passes_on(elder: Verdict, process: Process) -> bool:
    """A person's word covers the process named, and what that starts afterwards."""
    is_named = elder.evidence[0] == elder.job.tracking.named_by
    return not elder.objection and (not is_named or process.start > elder.job.tracking.until)


def _has_other_marks(process: Process, job: Job) -> bool:
    """The tasks of an array share the job's id, but not its marks."""
    variables = set(map(marks.variable_of, job.tracking.marks))
    return any(
        marks.variable_of(mark) in variables and mark not in job.tracking.marks
        for mark in process.marks
    )
