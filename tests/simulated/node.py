"""The simulated node: its parts, its users, and its policy."""

from typing import NamedTuple

from jobreaper.config.policy import Policy
from tests.simulated.clock import Clock
from tests.simulated.cluster import OtherNodes, Servers
from tests.simulated.disk import Disk
from tests.simulated.processes import ProcessTable


class User(NamedTuple):
    name: str
    uid: int


ROOT = User("root", 0)
ANA = User("ana", 1001)
BEN = User("ben", 1002)
SLURM = User("slurm", 64030)  # as on Debian
LOCAL_USERS = (ROOT, ANA, BEN, SLURM)


class Node:
    name = "node1"

    def __init__(self, folder):
        self.clock = Clock()
        self.disk = Disk(folder)
        self.servers = Servers()
        self.other_nodes = OtherNodes(self.clock)
        self.directory_users = []
        self.can_fork = True
        self.has_cgroups = True
        self.can_move_to_cgroup = True
        self.killed_cgroups = []
        self.seconds_per_read = 0.0  # of a file in /proc
        self.shared_memory = []
        self.sockets = {}
        self.has_tracefs = False
        self.witness_is_on = False
        self.sightings = []
        self.alarm = 0
        self.bystanders = []
        self.policy = Policy(
            spool=str(self.disk.path("/var/spool/jobreaper")),
            log=str(self.disk.folder("/var/log") / "jobreaper.log"),
        )
        self.cgroups = self.disk.folder("/sys/fs/cgroup")
        self._boots = 0
        self._boot()

    def set_policy(self, **settings):
        self.policy = self.policy._replace(**settings)

    def start(self, program, parent=None, **traits):
        return self.processes.start(program, parent, **traits)

    def daemon(self, program):
        return next(iter(self.processes.named(program)), None) or self.start(program)

    def add_bystander(self, user):
        """A process of hers that is of no job. Any signal to it fails the test."""
        self.bystanders.append(self.start("editor", uid=user.uid))
        return self.bystanders[-1]

    def signalled(self):
        return {process for process, _ in self.processes.sent}

    def visible(self, pid):
        process = self.processes.living.get(pid)
        if not process or (process.is_hidden and self.caller.uid != 0):
            raise FileNotFoundError(f"/proc/{pid}")
        return process

    def in_cgroup(self, path):
        return [p for p in self.processes.living.values() if f"{p.cgroup}/".startswith(f"{path}/")]

    def reboot(self):
        """/run is left as it is, as on a node where that is no tmpfs."""
        self.clock.reboot()
        self._boot()

    def _boot(self):
        self._boots += 1
        self.boot_id = f"boot-{self._boots}"
        self.processes = ProcessTable(self.clock)
        self.caller = self.start("jobreaper")  # the hook or the command that is being tested
        self.add_bystander(ANA)
