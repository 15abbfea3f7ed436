import os
import re

from soak import plan
from soak.sites.base import LONGEST_START, SERVER, SLOTS, Site, monotonic
from tests.support import until

_HOME = "/var/spool/pbs"
# As docs/openpbs.md tells an admin whose MOM crashes at its start.
_DROP_UNSTARTED = f"""
for file in $(grep -saL cookie {_HOME}/mom_priv/jobs/*.JB); do
    ! grep -qaF ')+(' $file || rm -r ${{file%JB}}*
done
"""


class OpenPBS(Site):
    name = "openpbs"
    share = 1  # each of a job's events starts two Pythons
    prefix = "OPENPBS_PREFIX"
    installer = SERVER
    is_in_earlier_release = False
    senders = ("pbs_mom",)
    id_variable = "PBS_JOBID"
    server, node_daemon = "pbs_server.bin", "pbs_mom"
    delete = "qdel"
    put_back = "pbsnodes -r node1 node2"
    logs = (f"{_HOME}/*_logs", f"{_HOME}/mom_priv/jobs", f"{_HOME}/mom_priv/core*")
    # Nothing of root's stays with its jobs.
    endings = tuple(each for each in plan.ENDINGS if each != plan.SUPERVISOR_KILLED)

    def prepare(self):
        settings = "queue_type = execution, started = true, enabled = true"
        lines = [f"create queue {queue} {settings}" for queue in plan.QUEUES]
        lines += [f"set node {node} resources_available.ncpus = {SLOTS}" for node in plan.NODES]
        lines += ['set server acl_roots = "root@*"']
        self.lab.run(SERVER, "qmgr", "".join(f"{line}\n" for line in lines))

    def await_wiring(self):
        has_hook = f"grep -x alarm=3600 {_HOME}/mom_priv/hooks/jobreaper.HK"
        until(lambda: all(self.lab.call(node, has_hook).returncode == 0 for node in plan.NODES))

    def _stop_command(self, daemon):
        """On TERM a MOM ends its jobs."""
        return super()._stop_command(daemon, "INT" if daemon == self.node_daemon else "TERM")

    def _start_command(self, daemon):
        """With -p a MOM takes over the jobs that run. It takes that variable for a file's name."""
        mom = f"{_DROP_UNSTARTED}env -u PBS_ENVIRONMENT pbs_mom -p"
        return super()._start_command(mom if daemon == self.node_daemon else "pbs_server")

    def withdraw_lost_launches(self, jobs, restarts):
        """A MOM that is stopped during a launch leaves the job in PRERUN, for good."""
        launched = dict(self._logged("Job Run at request")) if jobs else {}
        met = [
            job
            for job in jobs
            if any(
                node in job.plan.nodes and began - LONGEST_START < launched.get(job.id, 0) < end
                for began, end, node in restarts
            )
        ]
        lost = [job for job in met if "substate = 41" in (self.ask(f"qstat -f {job.id}") or "")]
        return [job for job in lost if self.ask(f"qdel -W force {job.id}") is not None]

    def undelivered(self):
        return self._logged(r"send of job to \w+ failed")

    def _logged(self, message):
        text = self.lab.call(SERVER, f"cat {_HOME}/server_logs/*").stdout
        found = re.findall(rf"(?m)^(.{{19}}).*;Job;(\d+)\.\w+;{message}", text)
        return [(job, monotonic(at)) for at, job in found]

    def submission(self, job, script):
        select = "+".join(f"1:host={node}" for node in job.nodes)
        limit = "-l walltime=4" if job.ending == plan.TIME_LIMIT else ""
        return f"qsub -f -q {job.queue} -l select={select} {limit} -j oe -o {script}.out {script}"

    def as_task(self, node):
        return f"timeout 20 {os.environ[self.prefix]}/bin/pbs_tmrsh {node}"

    def listed(self):
        text = self.ask("qselect")
        return None if text is None else {name.partition(".")[0] for name in text.split()}

    def _nodes(self, state):
        return [row for row in (self.ask("pbsnodes -l") or "").splitlines() if state in row]

    def out(self):
        return self._nodes("offline")

    def silent(self):
        return self._nodes("down")

    def runs(self):
        entries = self.answer("qstat -x -f -w").split("Job Id: ")[1:]
        counts = ((each, re.search(r"run_count = (\d+)", each)) for each in entries)
        return {each.partition(".")[0]: int(count[1]) for each, count in counts if count}
