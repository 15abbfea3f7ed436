"""ssh logins to the node, all of them ana's."""

from jobreaper.schedulers import marks
from jobreaper.state import login_claims
from tests.simulated.cluster import ADDRESSES
from tests.simulated.node import ANA


class Login:
    """Unless `noted` is false, `sshrc` notes each session's claim."""

    def __init__(self, node, job=None, *, source="node2", noted=True, audited=True):
        self._node, self._noted = node, noted
        self._connection = f"{ADDRESSES[source]} {node.processes.last_pid} 10.0.0.1 22"
        monitor = node.start("sshd", node.daemon("sshd"))
        monitor.audit_session = (monitor.pid, ANA.uid) if audited else None
        self.sshd = [monitor, node.start("sshd", monitor, uid=ANA.uid)]
        self.shell = self.open_session(job)

    def open_session(self, job=None):
        node, given = self._node, job.environment if job else {}
        environment = {name: given[name] for name in marks.FORWARDED if name in given}
        environment["SSH_CONNECTION"] = self._connection
        shell = node.start("shell", self.sshd[1], environment=environment)
        shell.pgid = shell.sid = shell.pid
        if self._noted:
            folder = node.disk.users_folder(login_claims.FOLDER, ANA.uid)
            name = f"{node.boot_id}_audit-{self.sshd[0].pid}_{shell.start}_{shell.pid}"
            self.claim = folder / name
            self.claim.write_text("".join(f"{k}={v}\n" for k, v in environment.items()))
        return shell

    def leave(self, program="stray", **traits):
        """Starts a process in the background, and logs out."""
        stray = self._node.start(program, self.shell, detached=True, **traits)
        self._node.processes.exit(self.shell, *self.sshd)
        return stray
