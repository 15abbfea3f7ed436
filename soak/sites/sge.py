import re
from collections import Counter

from soak import plan
from soak.sites.base import SERVER, SLOTS, Site
from tests.lab.sge.grid import Grid


class GridEngine(Site):
    name = "sge"
    share = 1  # it takes twice as long over each
    senders = ("sge_",)
    id_variable = "JOB_ID"
    server, node_daemon = "sge_qmaster", "sge_execd"
    programs = (server, node_daemon, "qsub")
    delete = "qdel"
    put_back = "qmod -cq '*'"
    logs = ("/var/spool/gridengine/qmaster/messages", "/var/spool/gridengine/execd/*/messages")

    def prepare(self):
        grid = Grid(self.lab)
        grid.qconf(f"-mattr queue slots {SLOTS} all.q")
        for queue in plan.QUEUES:
            grid.add_queue(queue)
        grid.qconf("-dq all.q")
        for key in ("min_uid", "min_gid"):
            grid.set_global(key, 0)
        # Or it would itself KILL what jobs leave in the queues that are not enforced.
        grid.set_global("execd_params", "ENABLE_ADDGRP_KILL=false")

    def await_wiring(self):
        for node in plan.NODES:
            Grid(self.lab).await_wrapper(node, queue=plan.ENFORCED)

    def withdraw_lost_launches(self, jobs, restarts):
        """The qmaster would wait five minutes: MAX_JOB_DELIVER_TIME in its source."""
        rows = (self.ask("qstat -u '*'") or "") if jobs else ""
        sent = re.findall(r"(?m)^ *(\d+)(?: +\S+){3} +t ", rows)
        spool = self.lab.folder / "spool/execd"
        lost = [
            job
            for job in jobs
            if job.id in sent
            and not (spool / f"{job.plan.nodes[0]}/active_jobs/{job.id}.1").exists()
        ]
        return [job for job in lost if self.ask(f"qdel -f {job.id}") is not None]

    def submission(self, job, script):
        first = f"{job.queue}@{job.nodes[0]}"
        has_task = any(each.launch == plan.TASK for each in job.litter)
        parallel = f"-pe {'tight' if has_task else 'loose'} 2 -masterq {first} -q {job.queue}"
        where = parallel if job.nodes[1:] else f"-q {first}"
        limit = "-l h_rt=4" if job.ending == plan.TIME_LIMIT else ""
        return f"qsub -terse {where} {limit} -j y -o {script}.out {script}"

    def as_task(self, node):
        return f"timeout 20 qrsh -inherit -nostdin {node}"

    def kill_supervisor(self, job):
        self._kill_above(job, "shepherd_cmd")

    def listed(self):
        text = self.ask("qstat -u '*'")
        return None if text is None else {row.split()[0] for row in text.splitlines()[2:]}

    def _queues(self, states):
        rows = (row.split() for row in (self.ask("qstat -f -u nobody") or "").splitlines())
        queues = (row for row in rows if len(row) == 6 and "@" in row[0])
        return [f"{row[0]} {row[5]}" for row in queues if set(row[5]) & set(states)]

    def out(self):
        return self._queues("Edc")

    def silent(self):
        return self._queues("u")

    def runs(self):
        lines = self.lab.call(SERVER, "cat /var/lib/gridengine/default/common/accounting").stdout
        entries = (line.split(":") for line in lines.splitlines() if not line.startswith("#"))
        # The last field but three names a parallel job's task.
        return Counter(entry[5] for entry in entries if entry[-4] == "NONE")
