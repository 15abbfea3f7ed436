"""What the `test_wrong_signals.py` files of all schedulers share."""

from contextlib import contextmanager

from tests.conftest import require
from tests.support import until

REAPED = ["TERM", "saved"]
REAP_SYSTEM_JOBS = "reap_system_jobs: true"
_SETUID_HELPER = "/tmp/as-root"
# sudo gives root's own groups and a clean environment. A site's own helper may keep the job's.
AS_ROOT = {
    "sudo": f"{_SETUID_HELPER} --reuid 0 --regid 0 --init-groups --reset-env",
    "setuid": f"{_SETUID_HELPER} --reuid 0 --regid 0 --keep-groups",
}


def let_ana_become_root(lab, node):
    """The helper lies in the node's private /tmp, out of the machine's reach."""
    lab.run(node, f"install -g ana -m 4750 /usr/bin/setpriv {_SETUID_HELPER}")


def stray(space, name="stray"):
    """A command that leaves a detached listener, which ends on TERM."""
    return f"/usr/local/bin/listener {space}/{name} --detach --save 0"


def work(space, name, options=""):
    """A command that leaves a detached listener, and waits for an attached one."""
    attached = f"/usr/local/bin/listener {space}/{name}-attached --save 0 {options}"
    return f"{stray(space, f'{name}-detached')} {options}; {attached}; true"


def listeners_of(space, *names):
    """Those that `work` starts under these names, once they are ready."""
    logs = (f"{name}-{kind}" for name in names for kind in ("attached", "detached"))
    return [space.listener(log).ready() for log in logs]


def touched(listeners):
    """What each heard that got a signal, or died."""
    return {each.log.name: each.heard for each in listeners if each.heard or not each.alive}


def end(lab, node, listeners):
    if pids := [str(each.pid) for each in listeners if each.alive]:
        lab.call(node, f"kill -KILL {' '.join(pids)}")


def end_all(lab, node, space):
    """Ends the listeners of a test that ran on this node alone."""
    logs = (path for path in space.outside().iterdir() if path.is_file())
    ready = [path.name for path in logs if path.read_bytes().startswith(b"ready ")]
    end(lab, node, map(space.listener, ready))


def is_running(lab, node, pid):
    return lab.state_of(node, pid) not in ("", "T", "Z")


def verdict_on(lab, node, pid):
    (found,) = (each for each in lab.processes(node) if each["pid"] == int(pid))
    return found["verdict"]


def cgroup_of(lab, node, listener):
    return lab.run(node, f"sed -n s/^0:://p /proc/{listener.pid}/cgroup")


class Daemon:
    """A daemon of one node that has a pid file."""

    def __init__(self, lab, node, command, pid_file):
        self._lab = lab
        self._node = node
        self._read_pid = f"tr -dc 0-9 <{pid_file}"
        self._start = (
            f"rm -f {pid_file}; {command} </dev/null >/dev/null 2>&1\n"
            f"until [ -s {pid_file} ]; do sleep 0.05; done"
        )
        self._stop = (
            f"pid=$({self._read_pid}) && kill $pid &&\nwhile [ -e /proc/$pid ]; do sleep 0.05; done"
        )

    @property
    def pid(self):
        return self._lab.run(self._node, self._read_pid)

    def restart_script(self, space, name="restart"):
        """For a job to run as root."""
        path = self._lab.run(self._node, "echo $PATH")
        return space.script(name, f"export PATH={path}\n{self._stop}\n{self._start}")

    def stop(self):
        self._lab.call(self._node, self._stop)

    def restart(self):
        """From outside any job."""
        self.stop()
        self._lab.run(self._node, self._start)


def sshd(lab, node):
    return Daemon(lab, node, "/usr/sbin/sshd", "/run/sshd.pid")


def cron(lab, node):
    """With no tables, so that it runs none of the machine's tasks, and no `sweep`."""
    require(lab.call(node, "test -x /usr/sbin/cron").returncode == 0, "this needs cron")
    lab.run(node, "rm -f /etc/crontab /etc/cron.d/* /var/spool/cron/crontabs/* /run/crond.reboot")
    return Daemon(lab, node, "/usr/sbin/cron", "/run/crond.pid")


def atd(lab, node):
    require(lab.call(node, "test -x /usr/sbin/atd").returncode == 0, "this needs at")
    lab.run(node, "rm -f /var/spool/cron/atjobs/*")
    return Daemon(lab, node, "/usr/sbin/atd", "/run/atd.pid")


@contextmanager
def running(daemon):
    daemon.restart()
    try:
        yield daemon
    finally:
        daemon.stop()


class Services:
    """sshd, cron and atd, which a job restarts, and which then start work for ana and ben."""

    USERS = ("ana", "ben")

    def __init__(self, lab, node, space):
        self._lab = lab
        self._node = node
        self._space = space
        self._daemons = {each.__name__: each(lab, node) for each in (sshd, cron, atd)}
        self._pids = {}
        self._listeners = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        end(self._lab, self._node, self._listeners)
        self._daemons["cron"].stop()
        self._daemons["atd"].stop()
        self._daemons["sshd"].restart()

    def restart_script(self):
        for user in self.USERS:
            task = self._space.script(f"cron-{user}", work(self._space, f"cron-{user}"))
            self._lab.write(self._node, f"/etc/cron.d/{user}", f"@reboot {user} {task}\n")
        scripts = (each.restart_script(self._space, name) for name, each in self._daemons.items())
        return self._space.script("restart", "\n".join(scripts))

    def start_work(self):
        self._pids = {name: each.pid for name, each in self._daemons.items()}
        for user in self.USERS:
            login = f"ssh {self._node} '{work(self._space, f'sshd-{user}')}'"
            self._lab.start(f"{user}@login", login)
            self._lab.run(f"{user}@{self._node}", "at -M now", work(self._space, f"atd-{user}"))
        names = (f"{daemon}-{user}" for daemon in self._daemons for user in self.USERS)
        self._listeners = listeners_of(self._space, *names)

    def touched(self):
        ended = (n for n, pid in self._pids.items() if not is_running(self._lab, self._node, pid))
        return {**dict.fromkeys(ended, "ended"), **touched(self._listeners)}


def rules_for(programs):
    """A policy with one rule a program, under its name, that reaches into jobs."""
    limits = "max_age: 1ms, in_jobs: true, action: reap"
    return "rules:\n" + "".join(f"  {name}: {{program: {name}, {limits}}}\n" for name in programs)


def rules_reported(output):
    lines = (line for line in output.splitlines() if line.endswith("over its limits"))
    return {line.partition("rule-")[2].partition(":")[0] for line in lines}


def await_end(listener):
    until(lambda: not listener.alive)
    return listener.heard
