"""The lab's Slurm as tests use it."""

import itertools
from contextlib import ExitStack, contextmanager

from tests.conftest import require, running_lab
from tests.guest.machine import CACHE
from tests.lab.cluster import POLICY, QUICK_POLICY, bystander
from tests.support import until

CONF = "/etc/slurm/slurm.conf"
NODES = ("node1", "node2")
_scripts = itertools.count(1)


@contextmanager
def running_slurm(proctrack, **settings):
    programs = ["slurmd", "slurmctld", "munged"]
    with running_lab("slurm", programs, PROCTRACK=proctrack, **settings) as lab:
        for node in NODES:
            lab.write(node, POLICY, QUICK_POLICY)
        yield lab


@contextmanager
def with_long_deadlines(lab):
    """For tests that are not about them. It must precede `wire`, which writes the Prolog's."""
    longer = {
        "schedulers/slurm/hook.py": "PATIENCE['prolog'] = 24.0",
        "spool/entries.py": "_PATIENCE = 15.0",  # for slurmd's log
        "spool/answers.py": "_PATIENCE = 30.0",  # for squeue and sacct
    }
    with ExitStack() as stack:
        for node, (module, line) in itertools.product(NODES, longer.items()):
            stack.enter_context(lab.sabotaged(node, module, line, loaded=None))
        yield


def running_slurm_24(proctrack, *, slurmdbd=False):
    """Debian 13's Slurm 24.11, from the guest's tree."""
    require((CACHE / "packages").exists(), "this needs Debian 13: run `tests/guest/image tree`")
    return running_slurm(proctrack, SLURM_TREE=f"{CACHE}/tree", SLURMDBD="1" if slurmdbd else "")


class Partition:
    def __init__(self, lab):
        self.lab = lab

    def wire(self, options=""):
        self.lab.run("login", f"jobreaper install slurm -w node[1-2] {options}")

    def submit(self, space, script, options="-w node1"):
        path = space.script(f"job-{next(_scripts)}", script)
        return self.lab.run("ana@login", f"sbatch --parsable -o {space}/out-%j {options} {path}")

    def start(self, space, script, options="-w node1"):
        """The job then waits for `space.proceed()`."""
        job = self.submit(space, f"{script}\n{space.pause()}", options)
        space.reach("go")
        return job

    def cancel(self, job):
        self.lab.run("login", f"scancel {job}")

    def state(self, job):
        return self.lab.run("login", f"squeue -h -t all -j {job} -o '%T %r'").split()[0]

    def finish(self, job, seconds=60):
        """Waits for its end. Gives its state, having checked that no node is out."""
        until(lambda: self.state(job) not in ("PENDING", "RUNNING", "COMPLETING"), seconds)
        assert self.lab.run("login", "sinfo -hR") == ""
        assert "Restarts=0" in self.lab.run("login", f"scontrol show job {job}")
        return self.state(job)

    def daemon(self, node, name="slurmd"):
        return self.lab.run(node, f"cat /run/{name}.pid")

    def controller_stopped(self):
        pid = self.daemon("node1", "slurmctld")
        return self.lab.changed("node1", f"kill -STOP {pid}", f"kill -CONT {pid}")

    def kill_stepds(self, job):
        titles = self.lab.run("node1", "ps -U root -o pid=,args=").splitlines()
        pids = [line.split()[0] for line in titles if f"slurmstepd: [{job}." in line]
        self.lab.run("node1", f"kill -KILL {' '.join(pids)}")

    def configure(self, *lines):
        """For as long as the `with` lasts."""
        added = " ".join(f"'{line}'" for line in lines)
        reread = "scontrol reconfigure"
        return self.lab.changed(
            "login",
            f"cp {CONF} /tmp/conf && printf '%s\\n' {added} >>{CONF} && {reread}",
            f"cp /tmp/conf {CONF} && {reread}",
        )

    @contextmanager
    def bystanders(self):
        """Another job of ana's on both nodes, and a login of hers on each."""
        space = self.lab.workspace()
        script = f"srun sh -c 'listener {space}/$SLURMD_NODENAME --detach; sleep 300'"
        job = self.submit(space, script, "-N 2")
        listeners = [space.listener(node).ready() for node in NODES]
        with (
            bystander(self.lab, "ana@login", "ssh node1"),
            bystander(self.lab, "ana@login", "ssh node2"),
        ):
            yield job
        assert [(each.alive, each.heard) for each in listeners] == [(True, [])] * 2
        self.cancel(job)
        self.finish(job)
