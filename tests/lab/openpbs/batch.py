"""The lab's OpenPBS as tests use it."""

import itertools
import json
import shlex
from contextlib import contextmanager

from tests.support import until

MOM_PRIV = "/var/spool/pbs/mom_priv"
NODES = ("node1", "node2")
_scripts = itertools.count(1)


class Batch:
    def __init__(self, lab):
        self.lab = lab

    def script(self, space, text):
        path = self.lab.run("login", "echo $PATH")
        return space.script(f"script-{next(_scripts)}", f"PATH={path}\n{text}")

    def submit(self, space, script, options="", nodes=("node1",)):
        select = "+".join(f"1:host={node}" for node in nodes)
        qsub = f"qsub -f -l select={select} -j oe -o {space} {options}"
        return self.lab.run("ana@login", f"{qsub} {self.script(space, script)}")

    def on_sister(self, space, script):
        """A command that runs the script on node2 as a task of the job."""
        return f"pbs_tmrsh node2 {self.script(space, script)}"

    def delete(self, job):
        until(lambda: self.status(job)["substate"] == 42)  # the server knows that it runs
        self.lab.run("node1", f"qdel {shlex.quote(job)}")

    def status(self, job):
        text = self.lab.run("node1", f"qstat -x -f -F json {shlex.quote(job)}")
        return json.loads(text, strict=False)["Jobs"][job]

    def finish(self, job, starts=1):
        """Waits for its end. Returns its exit status, having checked that all is well."""
        until(lambda: self.status(job)["job_state"] in "FX", 120)
        status = self.status(job)
        assert status["run_count"] == starts
        assert self.lab.run("node1", "pbsnodes -l") == ""
        return status.get("Exit_status")

    def qmgr(self, *commands):
        return self.lab.run("node1", "qmgr", "\n".join(commands))

    def install(self, options=""):
        said = self.lab.run("node1", f"jobreaper install openpbs -w node[1-2] {options}")
        self.await_hooks()
        return said

    def uninstall(self):
        self.lab.run("node1", "jobreaper uninstall openpbs -w node[1-2]")
        self.await_hooks()

    def await_hooks(self):
        """The server sends them to the MOMs in its own time."""

        def hooks(node, folder):
            command = f"cd /var/spool/pbs/{folder}/hooks; grep -c . [a-z]*.PY; cat [a-z]*.CF"
            return self.lab.run(node, f"{command}; cat [a-z]*.HK | sort")

        for node in NODES:
            until(lambda node=node: hooks(node, "mom_priv") == hooks("node1", "server_priv"))

    @contextmanager
    def site_hook(self, event, code):
        self.lab.write("node1", "/tmp/site.py", f"import pbs\n{code}\n")
        self.qmgr(
            f"create hook site event={event}",
            "import hook site application/x-python default /tmp/site.py",
        )
        self.await_hooks()
        try:
            yield
        finally:
            self.qmgr("delete hook site")
            self.await_hooks()


def leave_strays_on_every_path(batch, space):
    """Gives a job's script, and the names of its sets of strays."""
    leave = f"strays leave {space}/{{}}".format
    commands = {
        "script": leave("script"),
        "pbs_tmrsh": batch.on_sister(space, leave("pbs_tmrsh")),
        "ssh": f"ssh -n node2 {leave('ssh')}",
        # With no cookie, so that only the attachment ties it to the job.
        "pbs_attach": f"env -u PBS_JOBCOOKIE ssh -n node2 pbs_attach -j $PBS_JOBID "
        f"/usr/local/bin/{leave('pbs_attach')}",
    }
    return "\n".join(commands.values()), list(commands)
