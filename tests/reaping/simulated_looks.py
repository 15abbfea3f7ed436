"""What a hook, and what `sweep`, reads of a simulated node and hands to the gate."""

from __future__ import annotations

from functools import lru_cache

from jobreaper import model
from jobreaper.model import Process
from jobreaper.reaping import decision, logins
from jobreaper.reaping.node import DAEMONS, Node
from jobreaper.schedulers import marks
from tests.reaping.node_history import ACCOUNTS
from tests.reaping.simulated_schedulers import JOBS_HOST


def look_as_hook(history, run, job, orders, earlier):
    """It knows one job, and reads no more than `search.py` does."""
    tasks = history.kernel.tasks
    job = _without_dead_anchor(history, job)
    ties = _login_ties(history, [job])
    since = 0 if any(not objection for _, objection in ties.values()) else job.start
    inside = f"{job.tracking.cgroup}/" if job.tracking.cgroup else "none"
    met = [
        task
        for task in tasks.values()
        if (task.start >= since and ACCOUNTS.belongs_to(task.uid, job.uid))
        or f"{task.cgroup}/".startswith(inside)
        or task.freezer.startswith(inside)
    ]
    met = {task.pid: _basics(task) for task in met if task.pid != 1}
    above = {each for pid in met for each in tasks[pid].ancestors() if each.pid != 1}
    around = {
        each.pid: _whole(history, each)
        if job.tracking.trust_marks and each.uid == job.uid
        else _basics(each)
        for each in above
    }
    own_cgroups = (run.hook_parent.cgroup, run.hook_parent.freezer)

    def judge():
        node = Node(list({**around, **met}.values()), [job], ACCOUNTS, ties, own_cgroups)
        return decision.judge(met.values(), node, orders, earlier)

    verdicts = judge()
    untied = [
        pid
        for pid, each in met.items()
        if pid not in verdicts and each.uid == job.uid and each.tag in (0, job.tracking.outer_tag)
    ]
    if job.tracking.marks and untied:
        met.update({pid: _whole(history, tasks[pid]) for pid in untied})
        verdicts = judge()
    if any(model.CGROUP not in v.evidence and not v.objection for v in verdicts.values()):
        daemons = [t for t in tasks.values() if t.name in DAEMONS and t.start >= since]
        lines = (e for daemon in daemons if daemon.uid == 0 for e in (daemon, *daemon.ancestors()))
        if more := {each.pid: _basics(each) for each in lines if each.pid not in (1, *around)}:
            around.update(more)
            verdicts = judge()
    return verdicts


def look_as_sweep(history, run, job, orders, earlier):
    """It knows every job that has a watch or a supervisor, and reads every process."""
    others = (_as_known(each) for each in history.runs if each is not run)
    jobs = [_without_dead_anchor(history, each) for each in (job, *others) if each]
    processes = [_whole(history, task) for task in history.kernel.tasks.values() if task.pid != 1]
    node = Node(processes, jobs, ACCOUNTS, _login_ties(history, jobs))
    return decision.judge(processes, node, orders, earlier)


def _as_known(run):
    if not run.is_over:
        return run.as_seen_unwatched() or (run.job if run.is_tracked else None)
    if not run.is_tracked:
        return None
    return run.as_found_by_sweep() if run.is_lost else run.job


def _without_dead_anchor(history, job):
    holder = job.tracking.anchor and history.kernel.tasks.get(job.tracking.anchor.pid)
    is_dead = job.tracking.anchor and not (holder and holder.start == job.tracking.anchor.start)
    return job.tracked_by(anchor=None) if is_dead else job


def _login_ties(history, jobs):
    """As `login_book.py` makes them."""
    ties = {}
    for (uid, login), claims in history.claims.items():
        for job in (each for each in jobs if each.uid == uid and each.tracking.marks):
            objection = logins.objection(job, claims, JOBS_HOST.__eq__, lambda claim: False)
            if objection == "" and not _is_one_login(history, login, uid):
                objection = logins.IMPURE
            if objection is not None and (login not in ties or logins.is_for(claims[0], job)):
                ties[login] = (job, objection)
    return ties


def _is_one_login(history, login, uid):
    return not any(
        task.audit
        and login == f"audit-{task.audit[1]}"
        and (task is history.daemons["sshd"] or (task.uid != uid and task.name != "sshd"))
        for task in history.kernel.tasks.values()
    )


def _basics(task, login="", found=(), service=""):
    return Process(
        *(task.pid, task.start, task.parent.pid, task.sid, task.sid, task.name),
        *("S", 1, 0.0, 0, False, task.uid, task.groups, task.tag, task.cgroup),
        *(login, found, task.freezer, False, service),
    )


def _whole(history, task):
    login = history.login_of(task)
    is_noted = (task.uid, login) in history.claims and not login.startswith("from-")
    found = () if is_noted else _marks_of(tuple(task.env.items()))  # then it is not read
    return _basics(task, login, found, task.service if login or found else "")


@lru_cache(maxsize=4096)
def _marks_of(variables):
    return marks.of(dict(variables))
