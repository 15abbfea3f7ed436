"""One job of the soak, and what its folder tells of it."""

import fcntl
import socket

from soak import plan, scripts


class Job:
    def __init__(self, planned, space, leader=None):
        self.plan = planned
        self.leader = leader  # the job that waits for this one to begin
        self.follower = None
        self.full_id = self.id = ""
        self.submitted = 0.0
        self.is_deleted = self.is_over = False
        self.move_to(space)

    def move_to(self, space):
        self.space = space
        for fate in (scripts.KEPT, scripts.ATTACHED, scripts.DOOMED):
            space.outside(fate).mkdir()
            space.outside(fate).chmod(0o777)

    def __str__(self):
        job = self.plan
        facts = (job.user, job.queue, "+".join(job.nodes), job.ending, job.extra)
        follows = self.leader and f"after job {self.leader.id}, which {self.leader.plan.extra}"
        return f"job {self.id} ({', '.join(filter(None, (*facts, follows)))})"

    def starts(self):
        """The node and the script's pid, for each time that it began."""
        path = self.space.outside("starts")
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def has(self, name):
        """`waiting` for `go`, or `ready` for its end."""
        return self.space.outside(name).exists()

    def logs(self, *fates):
        """Those of its listeners, each as FATE/NAME.NODE.PID. PID is its script's."""
        paths = (path for fate in fates for path in self.space.outside(fate).iterdir())
        return sorted(path for path in paths if path.is_file() and path.stat().st_size)

    def strays(self):
        """The files that they lock, each as doomed/LAUNCH.NODE.PID/KIND."""
        found = self.space.outside(scripts.DOOMED).glob("*/*")
        return [path for path in found if path.name in plan.KINDS]

    def serves(self):
        """Whether the server that it has shared still answers."""
        with socket.socket(socket.AF_UNIX) as client:
            return client.connect_ex(str(self.space.outside("server"))) == 0


def is_alive(locked):
    with locked.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
