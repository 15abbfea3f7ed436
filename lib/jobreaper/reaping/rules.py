"""The admin's rules for helper processes: which processes break them. Pure but for the clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from jobreaper.config.policy import Rule
from jobreaper.kernel import proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import NAME_LENGTH, Job, Process, ProcessId, Verdict
from jobreaper.reaping import decision, logins, patterns, vetoes
from jobreaper.reaping.node import Node
from jobreaper.schedulers import marks

# Any other reason to spare a process is only a doubt, so its job's mode still holds for it.
_NOT_THE_JOBS = (vetoes.SERVICE, vetoes.OTHER_ACCOUNT, logins.UNCLAIMED)


class Subject(NamedTuple):
    """A process that rules apply to."""

    process: Process
    job: Job | None  # whose mode holds for it
    in_job: bool  # it is, or may be, a running job's; with no `job`, one that we cannot name


class Breach(NamedTuple):
    rule: Rule
    uid: int
    subjects: list[Subject]


def subject(
    process: Process, verdict: Verdict | None, node: Node, *, job_runs: bool, is_unread: bool
) -> Subject | None:
    """`job_runs` is about the verdict's job. `is_unread` is about the process's variables."""
    if process.id in node.supervisors or decision.reason_against_rules(process, node):
        return None
    if not verdict:
        has_signs = is_unread or bool(marks.strong(process.marks))
        return Subject(process, None, has_signs or node.is_in_some_job(process))
    job, objection = verdict.job, verdict.objection
    if objection in ("", logins.SHARED):
        return Subject(process, job, job_runs or bool(objection))
    if objection == vetoes.OTHER_ACCOUNT and _has_no_other_job(process, job, node):
        return Subject(process, job, job_runs)
    may_be_the_jobs = job_runs and objection != logins.UNCLAIMED
    is_anothers = objection == vetoes.OTHER_JOB or node.is_in_some_job(process)
    if may_be_the_jobs or is_anothers:
        return Subject(process, None, in_job=True)
    return Subject(process, None if objection in _NOT_THE_JOBS else job, in_job=False)


def breaches(
    rule: Rule,
    subjects: Sequence[Subject],
    commands: Mapping[ProcessId, str],
    finished: Collection[ProcessId] = (),
    of_gone_users: Collection[ProcessId] = (),
) -> Iterator[Breach]:
    """`finished` are the job managers whose jobs have all left the queue."""
    by_user = defaultdict(list)
    for each in subjects:
        if (
            (each.in_job and not rule.in_jobs)
            or (rule.jobs_gone and each.process.id not in finished)
            or (rule.user_gone and each.process.id not in of_gone_users)
        ):
            continue
        if matches(rule, each.process, commands, each.process.uid):  # not if it is not known
            by_user[each.process.uid].append(each)
    has_limit = rule.max_age is not None or rule.max_count is not None
    for uid, hers in by_user.items():
        hers.sort(key=lambda each: (each.process.start, each.process.pid))
        surplus = 0 if rule.max_count is None else len(hers) - rule.max_count
        over = [
            each
            for position, each in enumerate(hers)
            if position < surplus
            or ((rule.jobs_gone or rule.user_gone) and not has_limit)
            or (rule.max_age is not None and proc.age(each.process) > rule.max_age)
        ]
        if over:
            yield Breach(rule, uid, over)


def _has_no_other_job(process: Process, job: Job, node: Node) -> bool:
    return node.first_daemon_of(job) is None and not node.is_in_other_jobs_cgroup(process, job)


def matches(
    rule: Rule, process: Process, commands: Mapping[ProcessId, str], uid: int
) -> bool | None:
    """None if the pattern took too long. Its time counts against that user."""
    command = commands.get(process.id)
    if not _is_program(rule.program, process, command or ""):
        return False
    if not rule.command:
        return True
    return command is not None and patterns.matcher.is_found(rule.command, command, uid)


def _is_program(program: str, process: Process, command: str) -> bool:
    if len(program) <= NAME_LENGTH:
        return program in ("", process.name)
    # The kernel has cut the name short; a script's is in its second word.
    words = (word.rpartition("/")[2] for word in command.split()[:3])
    return process.name == program[:NAME_LENGTH] and program in words
