"""The lab's Grid Engine as tests use it."""

import itertools
import os
import re
from contextlib import contextmanager

from tests.conftest import running_lab
from tests.support import until

IS_OCS = bool(os.environ.get("OCS_PREFIX"))
_scripts = itertools.count(1)


def running_grid_engine():
    """Debian's, or Open Cluster Scheduler in its place."""
    return running_lab("ocs" if IS_OCS else "sge", ["sge_qmaster", "sge_execd", "qsub"])


class Grid:
    def __init__(self, lab):
        self.lab = lab

    def qconf(self, arguments):
        return self.lab.run("node1", f"SGE_SINGLE_LINE=1 qconf {arguments}")

    def add_queue(self, name):
        copy = f"qconf -sq all.q | sed -E 's/^qname.*/qname {name}/' >/tmp/queue"
        self.lab.run("node1", f"{copy} && qconf -Aq /tmp/queue")

    def submit(self, space, script, options="", queue="all.q@node1", user="ana"):
        path = space.script(f"job-{next(_scripts)}", script)
        command = f"qsub -terse -q {queue} -j y -o {space}/output {options} {path}"
        return self.lab.run(f"{user}@login", command).partition(".")[0]

    def delete(self, job):
        self.lab.run("node1", f"qdel {job}")

    def states(self, job):
        rows = (line.split() for line in self.lab.run("node1", "qstat -u '*'").splitlines())
        return [row[4] for row in rows if row[0] == job]

    def finish(self, job, attempts=1):
        """Waits for the job to leave. Returns its accounting, having checked that all is well."""
        until(lambda: not self.states(job))
        text = until(lambda: self._accounting(job))
        entries = [
            dict(re.findall(r"^(\w+) +(\S*)", entry, re.MULTILINE))
            for entry in re.split("^=+$", text, flags=re.MULTILINE)[1:]
        ]
        assert self.lab.call("node1", "qselect -qs E").stdout == ""
        assert attempts is None or len(entries) == attempts, text
        return entries[-1]

    def _accounting(self, job):
        """Empty until it has an entry: before that, `qacct` may print a remark."""
        text = self.lab.call("node1", f"qacct -j {job}").stdout
        return text if "jobnumber" in text else ""

    def shepherd_parent(self, node, queue="all.q"):
        """The name of the process above the shepherd of a job that starts now."""
        command = "'ps -o comm= -p $(ps -o ppid= -p $(cat $SGE_JOB_SPOOL_DIR/pid))'"
        return self.lab.run("ana@login", f"qrsh -now n -pty n -q {queue}@{node} {command}")

    def await_wrapper(self, node, wired=True, queue="all.q"):
        until(lambda: (self.shepherd_parent(node, queue) == "shepherd_cmd") == wired)

    @contextmanager
    def queue_setting(self, key, value, queue="all.q"):
        former = re.search(rf"^{key} +([^,\n]*)", self.qconf(f"-sq {queue}"), re.MULTILINE)[1]
        self.qconf(f"-mattr queue {key} '{value}' {queue}")
        try:
            yield
        finally:
            self.qconf(f"-mattr queue {key} '{former}' {queue}")

    def drop_configuration(self, node):
        """Its execd is sure to hear of that only with a change of the global one."""
        self.qconf(f"-dconf {node}")
        self.lab.run("node1", "qconf -sconf >/tmp/global && qconf -Mconf /tmp/global")

    def set_global(self, key, value):
        edit = f"qconf -sconf | sed -E 's|^{key} .*|{key} {value}|' >/tmp/global"
        self.lab.run("node1", f"{edit} && qconf -Mconf /tmp/global")

    @contextmanager
    def without_group_kill(self):
        def await_setting(value):
            look = "qrsh -now n -pty n -q stock.q@node1 'cat $SGE_JOB_SPOOL_DIR/config'"
            until(lambda: f"enable_addgrp_kill={value}" in self.lab.run("ana@login", look))

        self.set_global("execd_params", "ENABLE_ADDGRP_KILL=false")
        try:
            await_setting(0)
            yield
        finally:
            self.set_global("execd_params", "ENABLE_ADDGRP_KILL=true")
            await_setting(1)

    def submit_parallel(self, space, script, pe="loose", nodes=2, options="", user="ana"):
        """One slot on each node; node1 is the first."""
        queues = ",".join(f"all.q@node{number}" for number in range(1, nodes + 1))
        options = f"-pe {pe} {nodes} -masterq all.q@node1 {options}"
        return self.submit(space, script, options, queue=queues, user=user)

    def end(self, space, job, ending):
        """Ends a job that is at its `space.pause()`."""
        space.reach("go")
        self.delete(job) if ending == "qdel" else space.proceed()
        self.finish(job, attempts=None)
