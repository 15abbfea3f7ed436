"""What all schedulers' sites share."""

import time
from contextlib import contextmanager

from soak import plan
from tests.lab.wrong_signals import atd, sshd
from tests.support import until

SERVER = plan.NODES[0]
SLOTS = 200  # of a node
LONGEST_START = 15.0  # seconds from a launch by which our start hooks have given up
_TIME_TO_STOP = 15


class Site:
    """`out` gives what only an admin puts back; `silent`, what should come back by itself."""

    endings = plan.ENDINGS
    share = 2  # of the jobs
    prefix = ""  # the variable that says where it is installed, if no package has it
    programs = ()
    installer = "login"  # the host on which `install -w` runs
    is_in_earlier_release = True
    crash_prone = ()  # its daemons that are known to die on their own
    forgets_limits = False  # of the one-node jobs that a restarted node daemon takes over

    def __init__(self, lab):
        self.lab = lab

    def adapted(self, job):
        """The plan of a job, as this scheduler can run it."""
        return job

    def await_wiring(self):
        pass

    def uninstall(self, node, queue):
        self.lab.run(self.installer, f"jobreaper uninstall {self.name} --queue {queue} -w {node}")

    def is_own_sender(self, name):
        """Whether a process of this name is the scheduler's."""
        return name.startswith(self.senders)

    def ask(self, command):
        """None if the server gave no answer."""
        done = self.lab.call(SERVER, f"timeout 20 {command}")
        return None if done.returncode else done.stdout

    def answer(self, command):
        return until(lambda: [text] if (text := self.ask(command)) is not None else None)[0]

    def _stop_command(self, daemon, signal="TERM"):
        """Torque's may not heed TERM."""
        gone = "tail -s 0.1 --pid $pid -f /dev/null"
        return (
            f"pid=$(ps -C {daemon} -o pid= --sort start_time | head -1); kill -{signal} $pid\n"
            f"timeout {_TIME_TO_STOP} {gone} || {{ kill -KILL $pid; {gone}; }}"
        )

    def _start_command(self, daemon):
        return f"{daemon} </dev/null >/dev/null 2>&1"

    @contextmanager
    def stopped(self, node, daemon):
        self.lab.call(node, self._stop_command(daemon))
        yield
        self.lab.run(node, self._start_command(daemon))
        until(lambda: self.listed() is not None)

    def server_stopped(self):
        return self.stopped(SERVER, self.server)

    def restart_scripts(self, space, node, choice):
        """For a job of root's: the node's daemon, and perhaps sshd or atd."""
        daemon, path = self.node_daemon, (self.lab.folder / "path").read_text()
        text = f"export PATH={path}{self._stop_command(daemon)}\n{self._start_command(daemon)}"
        others = ([], [], [sshd], [atd])[choice % 4]
        scripts = [each(self.lab, node).restart_script(space, each.__name__) for each in others]
        return [*scripts, space.script(daemon, text)]

    def revive(self):
        """Starts again the daemons that have died. Gives the node and the name of each."""
        dead = []
        for node in plan.NODES:
            running = self.lab.run(node, "ps -e -o comm=").split()
            wanted = [self.node_daemon, *[self.server, *self.crash_prone] * (node == SERVER)]
            dead += [(node, daemon) for daemon in wanted if daemon not in running]
        for node, daemon in dead:
            self.lab.call(node, self._start_command(daemon))
        return dead

    def withdraw_lost_launches(self, jobs, restarts):
        """Takes back, and gives, those whose launch is lost and will not soon be sent again.

        `restarts` has each of a node's daemon: from when to when, and the node.
        """
        return []

    def undelivered(self):
        """Each launch that the server could not send to a node: the job, and the monotonic time."""
        return []

    def interrupted(self):
        """Likewise, each launch that a node's daemon found half done at its own start."""
        return []

    def _kill_above(self, job, title):
        """KILLs the nearest ancestor of the job's script that has this name."""
        node, pid = job.starts()[-1]
        rows = self.lab.run(node, "ps -e -o pid=,ppid=,comm=").splitlines()
        table = {row.split()[0]: row.split(None, 2)[1:] for row in rows}
        while pid in table and not table[pid][1].startswith(title):
            pid = table[pid][0]
        if pid in table:
            self.lab.call(node, f"kill -KILL {pid}")


def monotonic(logged, form="%m/%d/%Y %H:%M:%S"):
    """The moment of a line in a scheduler's log. The form is Torque's and OpenPBS's."""
    offset = time.time() - time.monotonic()
    return time.mktime(time.strptime(logged, form)) - offset
