import re
from contextlib import contextmanager

from soak import plan
from soak.sites.base import SERVER, SLOTS, Site, monotonic
from tests.lab.torque.batch import MOM_PRIV, Batch


class Torque(Site):
    name = "torque"
    prefix = "TORQUE_PREFIX"
    senders = ("pbs_mom",)
    id_variable = "PBS_JOBID"
    crash_prone = ("pbs_sched",)  # when its server or a MOM goes
    forgets_limits = True  # `init_abort_jobs` polls only the jobs that have sisters
    server, node_daemon = "pbs_server", "pbs_mom"
    delete = "qdel"
    put_back = "pbsnodes -c node1 node2"
    logs = ("/var/spool/torque/*_logs", f"{MOM_PRIV}/jobs")
    # Nothing of root's stays with its jobs.
    endings = tuple(each for each in plan.ENDINGS if each != plan.SUPERVISOR_KILLED)

    def prepare(self):
        settings = "queue_type = execution, started = true, enabled = true"
        lines = [f"create queue {queue} {settings}" for queue in plan.QUEUES]
        lines += [f"set node {node} np = {SLOTS}" for node in plan.NODES]
        lines += ["set server keep_completed = 1800"]
        self.lab.run(SERVER, "qmgr", "".join(f"{line}\n" for line in lines))
        # The server does not save that change, and a restarted one would run out of slots.
        self.lab.run(
            SERVER, f"sed -i 's/np=[0-9]*/np={SLOTS}/' /var/spool/torque/server_priv/nodes"
        )
        for node in plan.NODES:
            self.lab.run(node, f"echo '$status_update_time 3' >>{MOM_PRIV}/config")
            # The MOM waits this long to resend an obituary that an outage lost, if a KILL has come
            # since. The usual five minutes would outlast the soak's patience.
            self.lab.run(node, f"echo '$prologalarm 135' >>{MOM_PRIV}/config")
            # Likewise the ten minutes that it waits for a sister's last reply, lost in an outage.
            self.lab.run(node, f"echo '$job_exit_wait_time 30' >>{MOM_PRIV}/config")
            Batch(self.lab).configure(node, "$check_poll_time 2")

    @contextmanager
    def server_stopped(self):
        self.revive()
        with self.stopped(SERVER, "pbs_sched"), super().server_stopped():
            yield

    def undelivered(self):
        text = self.lab.call(SERVER, "cat /var/spool/torque/server_logs/*").stdout
        found = re.findall(r"(?m)^(.{19}).*;Job;(\d+)\.\w+;unable to run job, send to MOM", text)
        return [(job, monotonic(at)) for at, job in found]

    def interrupted(self):
        server = self.lab.call(SERVER, "cat /var/spool/torque/server_logs/*").stdout
        logs = (self.lab.run(node, "cat /var/spool/torque/mom_logs/*") for node in plan.NODES)
        found = (each for mom in logs for each in given_up_after_restart(server, mom))
        return [(job, monotonic(at)) for at, job in found]

    def adapted(self, job):
        """Its qsub refuses root."""
        return job._replace(user=plan.SUDOER) if job.user == "root" else job

    def submission(self, job, script):
        limit = ",walltime=4" if job.ending == plan.TIME_LIMIT else ""
        where = f"-q {job.queue} -l nodes={'+'.join(job.nodes)}{limit}"
        return f"qsub {where} -j oe -o {script}.out {script}"

    def as_task(self, node):
        return f"timeout 20 pbsdsh -h {node}"

    def listed(self):
        text = self.ask("qselect -s EHQRTW")
        if text is None:
            return None
        return {name.partition(".")[0] for name in text.split()}

    def out(self):
        return (self.ask("pbsnodes -l offline") or "").splitlines()

    def silent(self):
        return self.answer("pbsnodes -l").splitlines()

    def runs(self):
        entries = self.answer("qstat -f -1").split("Job Id: ")[1:]
        counts = ((each, re.search(r"start_count = (\d+)", each)) for each in entries)
        return {each.partition(".")[0]: int(count[1]) for each, count in counts if count}


def given_up_after_restart(server_log, mom_log):
    """The time and job of each launch that went to one MOM, and that the next gave back."""
    launches = re.findall(r"(?m)^(.{19}).*;Job;(\d+)\.\w+;Job Run at request", server_log)
    up = ""
    for at, job in re.findall(
        r"(?m)^(.{19}).*;(?:Is up|bailing on job (\d+)\.\w+ code -3)$", mom_log
    ):
        earlier = [when for when, each in launches if each == job and when <= at]
        if not job:
            up = at
        elif earlier and max(earlier) < up:
            yield max(earlier), job
