"""Which job a process belongs to, by what evidence, and whether that allows a signal. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from jobreaper import model
from jobreaper.model import Job, Process, ProcessId, Verdict

OTHER_ACCOUNT = "another account's"
SITE_HOOK = "started by a site's hook"
OTHER_JOB = "marked as another job's"
ONLY_ENVIRONMENT = "only its environment names the job"

_REUSABLE = (model.GROUP, model.MARK, model.HINT)

Claim = tuple[Job, str]


def attribute(
    processes: Iterable[Process],
    jobs: Iterable[Job],
    earlier: Mapping[ProcessId, Verdict] | None = None,
    logins: Mapping[str, tuple[Job, str]] | None = None,
) -> dict[int, Verdict]:
    """A verdict, by pid, for each process that some evidence ties to one of the jobs.

    `earlier` holds verdicts of a former pass: a process stays tied when its parent has died.
    `logins` gives the job that a login concerns, and any objection to ending it with that job.
    """
    index = _Index(jobs, logins or {})
    verdicts: dict[int, Verdict] = {}
    # Eldest first, so that a parent or a session's leader is judged before its offspring.
    for process in sorted(processes, key=model.eldest_first):
        if (identity := process.id) in index.supervisors:
            continue
        former = earlier.get(identity) if earlier else None
        if former and not former.objection:
            verdicts[process.pid] = Verdict(process, former.job, former.evidence)
        elif process.is_brief and (job := index.cgroups.get(process.cgroup)):
            verdicts[process.pid] = Verdict(process, job, (model.CGROUP,))
        elif verdict := _judge(process, list(index.claims(process, verdicts))):
            if verdict.evidence[0] == model.LOGIN and not verdict.objection:
                verdict = verdict._replace(objection=index.logins[process.login][1])
            verdicts[process.pid] = verdict
    return verdicts


class _Index:
    """The jobs by each of their marks, so that many jobs cost no more than one."""

    def __init__(self, jobs: Iterable[Job], logins: Mapping[str, tuple[Job, str]]) -> None:
        self.logins = logins
        jobs = sorted(jobs, key=lambda job: job.start)  # of two that shared a mark, the later wins
        self.supervisors = {each for job in jobs for each in job.supervisors}
        self._named = {each: job for job in jobs for each in job.named}
        self.cgroups = {job.cgroup: job for job in jobs if job.cgroup}
        self._groups = {job.group: job for job in jobs if job.group}
        self._tags = {job.tag: job for job in jobs if job.tag}
        self._anchors = {job.anchor.pid: job for job in jobs if job.anchor}
        self._marks = {mark: job for job in jobs for mark in job.marks}
        self._hints = {hint: job for job in jobs for hint in job.hints}

    def claims(self, process: Process, verdicts: Mapping[int, Verdict]) -> Iterator[Claim]:
        """Strongest first."""
        if job := self._named.get(process.id):
            yield job, job.named_by
        if path := self._jobs_cgroup(process.cgroup) or self._jobs_cgroup(process.freezer):
            yield self.cgroups[path], model.CGROUP
        for job, evidence in self._claims_outside_cgroup(process, verdicts):
            is_known_otherwise = self.cgroups.get(path) is job or 0 != job.tag == process.tag
            lapsed = (
                evidence in _REUSABLE and 0 < job.until < process.start and not is_known_otherwise
            )
            # A login that several jobs share may be older than the last of them.
            if (process.start >= job.start or evidence == model.LOGIN) and not lapsed:
                yield job, evidence

    def _jobs_cgroup(self, path: str) -> str:
        while path and path not in self.cgroups:
            path = path.rpartition("/")[0]
        return path

    def _claims_outside_cgroup(
        self, process: Process, verdicts: Mapping[int, Verdict]
    ) -> Iterator[Claim]:
        for group in process.groups:
            if job := self._groups.get(group):
                yield job, model.GROUP
        if job := self._tags.get(process.tag):
            yield job, model.TAG
        if process.login in self.logins:
            yield self.logins[process.login][0], model.LOGIN
        parent, leader = verdicts.get(process.ppid), verdicts.get(process.sid)
        if job := self._anchors.get(process.ppid):
            yield job, model.ANCESTRY
        elif parent and _passes_on(parent, process):
            yield parent.job, model.ANCESTRY
        elif leader and _passes_on(leader, process):
            yield leader.job, model.SESSION
        for mark in process.marks:
            if job := self._marks.get(mark):
                yield job, model.MARK
        for mark in process.marks:
            job = self._hints.get(mark)
            if job and not _has_other_marks(process, job):
                yield job, model.HINT


def _passes_on(elder: Verdict, process: Process) -> bool:
    """A person's word covers the process named, and what that starts afterwards."""
    is_named = elder.evidence[0] == elder.job.named_by
    return not elder.objection and (not is_named or process.start > elder.job.until)


def _judge(process: Process, claims: list[Claim]) -> Verdict | None:
    if not claims:
        return None
    job = claims[0][0]
    evidence = tuple(
        dict.fromkeys(
            kind for claimant, kind in claims if claimant is job or claimant.key == job.key
        )
    )
    if model.CGROUP not in evidence and process.uid != job.uid and model.ANCESTRY not in evidence:
        return None
    if evidence[0] in (model.MARK, model.HINT) and _is_of_other_job(process, job):
        return None
    return Verdict(process, job, evidence, _objection(process, job, evidence))


def _objection(process: Process, job: Job, evidence: tuple[str, ...]) -> str:
    if evidence[0] == job.named_by:
        return ""
    from_job_itself = model.GROUP in evidence or model.ANCESTRY in evidence
    if process.uid != job.uid and not (model.CGROUP in evidence and from_job_itself):
        return OTHER_ACCOUNT
    # The name of a cgroup that we made is never used twice; a scheduler's own may be.
    in_our_cgroup = model.CGROUP in evidence and model.CGROUP_PREFIX in job.cgroup
    if not in_our_cgroup and _is_of_other_job(process, job):
        return OTHER_JOB
    if evidence[0] == model.HINT or (evidence[0] == model.MARK and not job.trust_marks):
        return ONLY_ENVIRONMENT
    if job.shared_with_site_hooks and not from_job_itself and evidence[0] != model.LOGIN:
        return SITE_HOOK
    return ""


def _is_of_other_job(process: Process, job: Job) -> bool:
    """By its own marks, so that the other job need not be known to us."""
    return process.tag not in (0, job.tag, job.outer_tag)


def _has_other_marks(process: Process, job: Job) -> bool:
    """The tasks of an array share the job's id, but not its marks."""
    variables = {mark.partition("=")[0] for mark in job.marks}
    return any(
        mark.partition("=")[0] in variables and mark not in job.marks for mark in process.marks
    )
