"""One job of the soak: its script, and what its folder tells of it."""

import fcntl

from soak import plan

_UNTIL_ENDED = "exec sleep 3600"
_LAST_WORDS = {plan.EXITS: "exit 0", plan.FAILS: "exit 3", plan.CRASHES: "kill -USR1 $$"}


class Job:
    def __init__(self, planned, space):
        self.plan = planned
        self.space = space
        self.id = ""
        self.submitted = 0.0
        self.is_told_to_end = False

    def __str__(self):
        job = self.plan
        return f"job {self.id} ({job.user}, {'+'.join(job.nodes)}, {job.ending})"

    def script(self, as_task):
        job, space = self.plan, self.space
        lines = ["PATH=$PATH:/usr/local/bin", f"echo $(hostname) $$ >>{space}/starts"]
        if job.ending == plan.STAYS:
            (other,) = set(plan.NODES) - set(job.nodes)
            lines += [
                f"listener {space}/detached.log --detach --save 0",
                f"{ssh(other)} listener {space}/over-ssh.log --detach --save 0",
                f"exec listener {space}/main.log --save 0",
            ]
            return "\n".join(lines)
        for launch, node, kinds in job.litter:
            prefix = {plan.LOCAL: "", plan.SSH: ssh(node), plan.TASK: as_task(node)}[launch]
            # A rerun gets its own folder, or it would hide the first run's strays.
            leave = f"/usr/local/bin/strays leave {space}/{launch}.{node}.$$ {' '.join(kinds)}"
            lines.append(f"{prefix} {leave} </dev/null")
        lines += [f"sleep {job.seconds}", f": >{space}/ready"]
        return "\n".join([*lines, _LAST_WORDS.get(job.ending, _UNTIL_ENDED)])

    def starts(self):
        """The node and the script's pid, for each time that it began."""
        path = self.space.outside("starts")
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def is_ready(self):
        return self.space.outside(
            "main.log" if self.plan.ending == plan.STAYS else "ready"
        ).exists()

    def strays(self):
        """The files that they lock, each as LAUNCH.NODE.PID/KIND."""
        return [path for path in self.space.outside().glob("*/*") if path.name in plan.KINDS]

    def release_strays(self):
        for path in self.strays():
            (path.parent / "stop").touch()


def ssh(node):
    return f"ssh -n -o ConnectTimeout=3 {node}"


def is_alive(stray):
    with stray.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
