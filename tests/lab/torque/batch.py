"""The lab's Torque as tests use it."""

import itertools
import re
import shlex

from tests.support import until

MOM_PRIV = "/var/spool/torque/mom_priv"
NODES = ("node1", "node2")
_scripts = itertools.count(1)


class Batch:
    def __init__(self, lab):
        self.lab = lab

    def submit(self, space, script, options="", nodes="node1"):
        path = space.script(f"job-{next(_scripts)}", f"PATH=$PATH:/usr/local/bin\n{script}")
        return self.lab.run("ana@login", f"qsub -l nodes={nodes} -j oe -o {space} {options} {path}")

    def delete(self, job):
        self.lab.run("node1", f"qdel {shlex.quote(job)}")

    def status(self, job):
        text = self.lab.run("node1", f"qstat -f -1 {shlex.quote(job)}")
        return dict(re.findall(r"^ +(\S+) = (.*)", text, re.MULTILINE))

    def finish(self, job, starts=1):
        """Waits for its end. Returns its exit status, having checked that all is well."""
        until(lambda: self.status(job)["job_state"] == "C", 90)
        status = self.status(job)
        assert int(status["start_count"]) == starts
        assert self.lab.run("node1", "pbsnodes -ln") == ""
        for node in NODES:  # an error here would take the node down at the next report
            assert "ERROR" not in self.lab.run(node, "momctl -d 1")
        return int(status["exit_status"])

    def mom(self, node):
        return self.lab.run(node, f"tr -d '\\0' <{MOM_PRIV}/mom.lock")

    def configure(self, node, line):
        self.lab.run(node, f"echo '{line}' >>{MOM_PRIV}/config; kill -HUP {self.mom(node)}")

    def await_starter(self, node, wired=True):
        """The MOM reads its config some time after the HUP."""
        space = self.lab.workspace()

        def top_process():
            self.finish(
                self.submit(space, f"ps -o comm= -p $(ps -o sid= -p $$) >{space}/top", nodes=node)
            )
            return space.outside("top").read_text().strip()

        until(lambda: (top_process() == "job_starter") == wired)


def on_sister(space, script):
    """A command that runs the script on node2 as a task of the job."""
    path = space.script(f"task-{next(_scripts)}", f"PATH=$PATH:/usr/local/bin\n{script}")
    return f"pbsdsh -h node2 {path}"
