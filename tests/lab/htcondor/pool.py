"""Jobs of ana's, on a real HTCondor or under stand-in starters."""

import itertools
import shlex
from contextlib import contextmanager
from typing import NamedTuple

from tests.support import until


class Job(NamedTuple):
    label: str
    node: str
    space: object

    @property
    def starter(self):
        return self._said()[0]

    @property
    def top(self):
        return self._said()[1]

    @property
    def slot(self):
        return self.space.outside("slot").read_text().strip()

    def _said(self):
        self.space.reach("pids")
        return list(map(int, self.space.outside("pids").read_text().split()))


class Pool:
    def __init__(self, lab):
        self.lab = lab

    def start(self, script, *, universe="vanilla", node="node1", **options):
        """Returns once the job runs."""
        space = self.lab.workspace()
        say = (
            f"echo $_CONDOR_SLOT >{space}/slot; echo $PPID $$ >{space}/p; mv {space}/p {space}/pids"
        )
        program = space.script("job", f"{say}\n{script}")
        job = Job(self.submit(program, universe, node, space, **options), node, space)
        space.reach("pids")
        return job

    def run(self, script, **options):
        job = self.start(script, **options)
        self.wait(job)
        return job

    def wait(self, job):
        until(lambda: self.lab.state_of(job.node, job.starter) in ("", "Z"))

    @contextmanager
    def listening(self, **options):
        space = self.lab.workspace()
        job = self.start(f"exec listener {space}/log", **options)
        listener = space.listener("log").ready()
        yield job
        assert (listener.alive, listener.heard) == (True, [])
        self.lab.run(job.node, f"kill -KILL {listener.pid}")
        self.wait(job)

    def submit(self, program, universe, node, space, *, schedd="node1", environment=""):
        """The second job of a cluster, so that a `proc` of 0 is no right answer by chance."""
        description = f"""
            universe = {universe}
            executable = {program}
            environment = "{environment}"
            transfer_executable = false
            requirements = {"true" if universe == "local" else f'Machine == "{node}"'}
            periodic_remove = NumShadowStarts > 0 && JobStatus == 1
            noop_job = ProcId == 0
            queue 2
        """
        return self.lab.run(f"ana@{schedd}", "condor_submit -terse", description).split()[-1]

    def align_schedds(self):
        """So that both give their next job the same id."""

        def spend_id(schedd):
            idle = "executable = /bin/true\nnoop_job = true\nqueue"
            return int(self.lab.run(f"ana@{schedd}", "condor_submit -terse", idle).split(".")[0])

        last = {schedd: spend_id(schedd) for schedd in ("node1", "login")}
        while len(set(last.values())) > 1:
            behind = min(last, key=last.get)
            last[behind] = spend_id(behind)

    def await_history(self, job):
        until(lambda: not self.lab.run("node1", f"condor_q {job.label} -af JobStatus"))

    def remove(self, job):
        self.lab.run("ana@node1", f"condor_rm {job.label}")
        self.wait(job)


class ReplayedPool(Pool):
    def __init__(self, lab):
        super().__init__(lab)
        self._clusters = {"node1": itertools.count(1), "login": itertools.count(1)}
        self._scripts = lab.folder.parent / "scripts/htcondor"
        links = f"""mkdir -p /etc/condor/config.d /var/log/condor && cd /usr/local/bin &&
            for name in starter config_val who q history status; do
                ln -s {self._scripts}/stand_in condor_$name; done"""
        for host in ("node1", "node2", "login"):
            lab.run(host, links)

    def submit(self, program, universe, node, space, *, schedd="node1", environment=""):
        label = f"{next(self._clusters[schedd])}.1"
        order = shlex.join([universe, label, schedd, program])
        start = f"SUBMITTED={environment} setsid {self._scripts}/stand_in {order}"
        self.lab.run(node, f"{start} </dev/null >{space}/out 2>&1 &")
        return label

    def align_schedds(self):
        first = max(map(next, self._clusters.values()))
        self._clusters = {schedd: itertools.count(first) for schedd in self._clusters}

    def await_history(self, job):
        self.wait(job)

    def remove(self, job):
        self.lab.run(job.node, f"kill {job.starter}")
        self.wait(job)
