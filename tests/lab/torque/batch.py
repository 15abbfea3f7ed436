"""The lab's Torque as tests use it."""

import itertools
import json
import re
import shlex
from contextlib import contextmanager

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

    def restart_mom(self, node):
        """Not by HUP, after which a MOM is no longer as stock."""
        with self.mom_stopped(node):
            pass

    @contextmanager
    def mom_stopped(self, node):
        mom = self.mom(node)
        self.lab.run(node, f"kill {mom}")
        until(lambda: self.lab.state_of(node, mom) == "")
        yield
        self.start_mom(node)

    def start_mom(self, node):
        self.lab.run(node, "pbs_mom </dev/null >/dev/null 2>&1")
        until(lambda: "Host:" in self.lab.call(node, "momctl -d 0").stdout)

    def configure(self, node, line):
        self.lab.run(node, f"echo '{line}' >>{MOM_PRIV}/config")
        self.restart_mom(node)


def on_sister(space, script):
    """A command that runs the script on node2 as a task of the job."""
    path = space.script(f"task-{next(_scripts)}", f"PATH=$PATH:/usr/local/bin\n{script}")
    return f"pbsdsh -h node2 {path}"


def tell_of_an_end(lab, node, number, cookie, ago=0.01, *, observe=False):
    """What a first node asks of a sister, about the run of a job that had this cookie."""
    call = f"""
import json
from jobreaper.cluster import other_nodes
from jobreaper.config.policy import Policy
from jobreaper.kernel import proc  # for `ago`
from jobreaper.lifecycle import on_request
from jobreaper.model import mark
from jobreaper.state import job_files
(tracked,) = job_files.of_job("torque", "{number}", "")
job = tracked.job.tracked_by(marks=(mark("PBS_JOBCOOKIE", "{cookie}"),))
request = dict(job=other_nodes.portable(job), age=60, stages=tracked.stages, observe={observe})
print(json.dumps(on_request.end(dict(request, ended_ago={ago}), Policy())))
"""
    return json.loads(lab.run(node, "python -I -", call))["fates"]
