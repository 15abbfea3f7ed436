"""The reasons to spare a process, whatever evidence ties it to a job. Pure.

Each veto is given the tie, the node and the policy, and says whether it holds.
"""

from __future__ import annotations

from collections.abc import Callable

from jobreaper import model
from jobreaper.config.policy import Policy
from jobreaper.kernel import sessions
from jobreaper.reaping import attribution
from jobreaper.reaping.attribution import Tie
from jobreaper.reaping.node import SCHEDULER_DAEMONS, SSHD, SUPERVISORS, Node, is_in_service
from jobreaper.schedulers import base, marks

DAEMON = "a daemon that serves others"
OTHER_ACCOUNT = "another account's"
OTHER_TAG = "marked as another job's"
OTHER_CGROUP = "in another job's cgroup"
ONLY_ENVIRONMENT = "only its environment names the job"
ONLY_GROUP = "only its group id names the job"
OTHER_JOB = "started by another job"
SERVICE = "started by a service or a login"
RESTARTED_DAEMON = "may be of a daemon that the job started"
SITE_HOOK = "started by a site's hook"
SYSTEM_JOB = "left by a system account's job"

_SCHEDULER_ACCOUNTS = base.gathered(lambda each: each.accounts)
_INHERITED = frozenset((model.CGROUP, model.TAG, model.ANCESTRY))

Veto = Callable[[Tie, Node, Policy], bool]


def is_daemon(tie: Tie, node: Node, policy: Policy) -> bool:
    """A job may have restarted the scheduler, sshd or cron. They then carry all its evidence."""
    return node.is_daemon(tie.process) and not node.is_jobs_sshd(tie.process, tie.job)


def is_another_accounts(tie: Tie, node: Node, policy: Policy) -> bool:
    """A setuid program that her job ran may take a system account's uid, and is still hers."""
    process, job, evidence = tie
    if node.accounts.belongs_to(process.uid, job.uid):
        return False
    was_run_by_job = model.CGROUP in evidence and _is_from_job_itself(tie)
    return not (was_run_by_job and node.accounts.is_system(process.uid))


def has_other_jobs_tag(tie: Tie, node: Node, policy: Policy) -> bool:
    """The name of a cgroup that we made is never used twice; a scheduler's own may be."""
    if not attribution.has_other_tag(tie.process, tie.job):
        return False
    return not (model.CGROUP in tie.evidence and tie.job.has_our_cgroup)


def is_in_other_jobs_cgroup(tie: Tie, node: Node, policy: Policy) -> bool:
    """Where one job's cgroup lies inside another's, the innermost wins."""
    return node.is_in_other_jobs_cgroup(tie.process, tie.job)


def has_only_variables(tie: Tie, node: Node, policy: Policy) -> bool:
    """Variables travel, so they count only where nothing else could track the job."""
    strongest = tie.evidence[0]
    return strongest == model.HINT or (strongest == model.MARK and not tie.job.tracking.trust_marks)


def has_only_group(tie: Tie, node: Node, policy: Policy) -> bool:
    """An earlier job's leftovers may hold the same group id, but not this job's cgroup or tag."""
    if tie.evidence[0] != model.GROUP or _is_inherited(tie):
        return False
    return bool(tie.job.tracking.tag) and tie.job.has_our_cgroup


def is_under_other_job(tie: Tie, node: Node, policy: Policy) -> bool:
    """A job in a queue that is not wired has no tag or cgroup of ours, but is still a job."""
    process, job, evidence = tie
    if _is_inherited(tie):
        return False
    launcher = node.launcher_of(process)
    if launcher and not node.is_started_for(job, launcher):
        is_jobs = launcher.id in node.supervisors or launcher.name in SUPERVISORS
        if is_jobs or launcher.name in SCHEDULER_DAEMONS:
            return True
    above = node.ancestors_of(process) if evidence[0] in (model.GROUP, model.MARK) else []
    # What an earlier job left still hands on the group id or the variables that it had.
    older = [each for each in above if each.start < job.start]
    if any(_has_reusable_evidence(each, job) for each in older):
        return True
    # With no supervisor to go by, the variables of a job's script tell whose its commands are.
    of_other_job = (marks.name_another_job(each.marks, job.tracking.marks) for each in above)
    return evidence[0] == model.MARK and any(of_other_job)


def is_under_service(tie: Tie, node: Node, policy: Policy) -> bool:
    """`at` and `dbus-update-activation-environment` hand a job's variables to a service."""
    process, job, evidence = tie
    if _is_inherited(tie) or model.GROUP in evidence:
        return False
    is_by_login = evidence[0] == model.LOGIN
    # The scheduler opens no login session for a job. cron, atd and sshd open one.
    if is_in_service(process) or (sessions.is_session(process.login) and not is_by_login):
        return True
    launcher = node.launcher_of(process)
    if not launcher:
        return False
    # `qsub -V` gives a later job the SSH_CONNECTION of the login that submits it.
    return launcher.name not in SSHD if is_by_login else not node.is_started_for(job, launcher)


def may_be_of_restarted_daemon(tie: Tie, node: Node, policy: Policy) -> bool:
    """A daemon that the job started hands the job's cgroup and tag on to all that it starts.

    From then on only a living parent in the job, or the job's group id, shows a process to be the
    job's. A daemon drops that group id when it becomes a user. But once the job has ended an execd
    gives it to a later job, and we may not yet know of that end.
    """
    process, job, evidence = tie
    ended = job.tracking.until
    may_be_reused = ended < process.start if ended else node.has_restarted_scheduler(job)
    has_group = model.GROUP in evidence and not may_be_reused
    launcher = node.launcher_of(process)
    is_under_other = launcher is not None and not node.is_started_for(job, launcher)
    if has_group and not is_under_other and not node.accounts.is_system(process.uid):
        return False
    if model.ANCESTRY in evidence and node.may_be_daemons_orphan(process):
        return True
    is_by_login = evidence[0] == model.LOGIN
    since = node.first_daemon_in_login_of(process) if is_by_login else node.first_daemon_of(job)
    if since is None or process.start < since:
        return False
    # That daemon starts other jobs' supervisors too, so only a known one of this job's counts.
    return not _has_parent_in_job(tie._replace(job=job.tracked_by(supervisors_unknown=False)), node)


def is_site_hooks(tie: Tie, node: Node, policy: Policy) -> bool:
    """A site's prolog gets the job's cgroup and tag, but not its group id.

    Nor does it get into a cgroup that the scheduler has made for the job.
    """
    if not tie.job.tracking.shared_with_site_hooks:
        return False
    if model.CGROUP in tie.evidence and not tie.job.has_our_cgroup:
        return False
    return not (_is_from_job_itself(tie) or tie.evidence[0] == model.LOGIN)


def is_left_by_system_job(tie: Tie, node: Node, policy: Policy) -> bool:
    """Such jobs maintain the node. The job's own tree is no leftover: a deleted job must end."""
    job = tie.job
    return (
        _is_system_job(job, node)
        and not policy.for_queue(job.queue).reap_system_jobs
        and not _has_parent_in_job(tie, node)
    )


# The first that holds gives the reason for the record.
ALL: tuple[tuple[Veto, str], ...] = (
    (is_daemon, DAEMON),
    (is_another_accounts, OTHER_ACCOUNT),
    (has_other_jobs_tag, OTHER_TAG),
    (is_in_other_jobs_cgroup, OTHER_CGROUP),
    (has_only_variables, ONLY_ENVIRONMENT),
    (is_under_other_job, OTHER_JOB),
    (has_only_group, ONLY_GROUP),
    (is_under_service, SERVICE),
    (may_be_of_restarted_daemon, RESTARTED_DAEMON),
    (is_site_hooks, SITE_HOOK),
    (is_left_by_system_job, SYSTEM_JOB),
)


def _is_system_job(job: model.Job, node: Node) -> bool:
    is_schedulers = job.owner in _SCHEDULER_ACCOUNTS
    return job.scheduler in base.REGISTERED and (is_schedulers or node.accounts.is_system(job.uid))


def _is_inherited(tie: Tie) -> bool:
    """Whether it has evidence that only descent from the job can give."""
    return not _INHERITED.isdisjoint(tie.evidence)


def _has_reusable_evidence(process: model.Process, job: model.Job) -> bool:
    has_group = job.tracking.group != 0 and job.tracking.group in process.groups
    return has_group or marks.name_job(process.marks, job.tracking.marks)


def _is_from_job_itself(tie: Tie) -> bool:
    return model.GROUP in tie.evidence or model.ANCESTRY in tie.evidence


def _has_parent_in_job(tie: Tie, node: Node) -> bool:
    """An anchor does not count unless it is the scheduler's: that of `run` adopts all orphans."""
    process, job, evidence = tie
    anchor = job.tracking.anchor
    if model.ANCESTRY in evidence and not (anchor and anchor.pid == process.ppid):
        return True
    parent = node.parent_of(process)
    if parent and not node.is_daemon(parent):  # a starter of the scheduler's may stand between
        parent = node.parent_of(parent)
    return parent is not None and node.is_supervisor(parent, job)
