"""A table of processes that changes as Linux's does. Each also knows whose it really is."""

from __future__ import annotations

from random import Random


class Task:
    """A fork inherits all of this, but for its pid, start, parent and the subreaper flag."""

    pid = start = sid = 1
    parent: Task | None = None
    name = "systemd"
    uid = 0
    groups: tuple[int, ...] = ()
    tag = 0
    cgroup = "/"
    freezer = ""
    service = ""  # systemd tracks its units even where there is no v2 tree
    audit: tuple[int, int] | None = None  # the login uid and the session
    is_subreaper = False

    # The truth, which the gate never sees.
    origin = "the system"  # what started this line of processes
    works_for: tuple = ()  # the job runs on whose behalf it runs, the outermost first
    changes: frozenset[str] = frozenset()  # what it or its ancestors did since their origin
    descends_from: tuple = ()  # the job runs above it, whoever it works for
    daemons_above: tuple[Task, ...] = ()  # restarted daemons that it descends from, or is

    def __init__(self):
        self.env: dict[str, str] = {}  # shared between forks, so never changed in place

    def note(self, change):
        self.changes |= {change}

    def ancestors(self):
        above = self.parent
        while above:
            yield above
            above = above.parent


class Kernel:
    def __init__(self, random: Random):
        self._random = random
        self._pid_max = random.choice((150, 150, 32768))
        self._last_pid = 1
        self._sessions = 0
        self.used_pids: set[int] = set()
        self.has_reused_pid = False
        self.now = 100
        self.init = Task()
        self.tasks = {1: self.init}

    def wait(self):
        """Time passes, and short processes use up pids."""
        self.now += 2 + int(self._random.random() * 9)
        self._last_pid += int(self._random.random() * 30)

    def fork(self, parent, name, **changed):
        child = Task.__new__(Task)
        vars(child).update(vars(parent), is_subreaper=False, name=name, parent=parent)
        vars(child).update(changed)
        self.now += self._random.random() < 0.5
        child.pid, child.start = self._free_pid(), self.now
        self.tasks[child.pid] = child
        return child

    def fork_session(self, parent, name, **changed):
        child = self.fork(parent, name, **changed)
        child.sid = child.pid
        return child

    def daemonize(self, parent, name, **changed):
        """Fork, setsid, fork, and the one in between exits."""
        between = self.fork_session(parent, name, **changed)
        child = self.fork(between, name)
        self.exit(between)
        return child

    def exit(self, task):
        if not self.lives(task):
            return
        del self.tasks[task.pid]
        adopter = next((each for each in task.ancestors() if each.is_subreaper), self.init)
        for each in self.tasks.values():
            if each.parent is task:
                each.parent = adopter

    def lives(self, task):
        return self.tasks.get(task.pid) is task

    def new_audit_session(self, uid):
        self._sessions += 1
        return uid, self._sessions

    def _free_pid(self):
        """A number stays taken while it is a session's id."""
        while True:
            self._last_pid = pid = self._last_pid + 1 if self._last_pid < self._pid_max else 2
            if pid not in self.used_pids:
                self.used_pids.add(pid)
                return pid
            if pid not in self.tasks and all(each.sid != pid for each in self.tasks.values()):
                self.has_reused_pid = True
                return pid
            self._pid_max += 1  # so that the table is never full
