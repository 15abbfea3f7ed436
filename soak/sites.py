"""Each scheduler as the soak drives it. Nothing here asks jobreaper."""

import re
import time
from collections import Counter
from contextlib import contextmanager

from soak import plan
from tests.lab.sge.grid import Grid
from tests.lab.torque.batch import MOM_PRIV, Batch
from tests.support import until

SERVER = plan.NODES[0]
_TIME_TO_STOP = 15


class Site:
    """`out` gives what only an admin puts back; `silent`, what should come back by itself."""

    endings = plan.ENDINGS
    share = 2  # of the jobs
    resend_delay = 0.0  # seconds until the server sends a lost launch again
    ended_by_first_node = ()  # the launches whose strays its call reaps, or only observes
    forgets_limits = False  # of the one-node jobs that a restarted node daemon takes over

    def __init__(self, lab):
        self.lab = lab

    def wire(self):
        self.lab.run("login", f"jobreaper install {self.name} -w {','.join(plan.NODES)}")
        self.lab.install_ssh(plan.NODES)

    def ask(self, command):
        """None if the server gave no answer."""
        done = self.lab.call(SERVER, f"timeout 20 {command}")
        return None if done.returncode else done.stdout

    def answer(self, command):
        return until(lambda: [text] if (text := self.ask(command)) is not None else None)[0]

    @contextmanager
    def stopped(self, node, daemon):
        pid = self.lab.run(node, f"ps -C {daemon} -o pid= --sort start_time").split()[0]
        # Torque's may not heed TERM.
        gone = f"timeout {_TIME_TO_STOP} tail -s 0.1 --pid {pid} -f /dev/null"
        self.lab.call(node, f"kill {pid}; {gone} || kill -KILL {pid}")
        until(lambda: self.lab.state_of(node, pid) in ("", "Z"))
        yield
        self.lab.run(node, f"{daemon} </dev/null >/dev/null 2>&1")
        until(lambda: self.listed() is not None)

    def undelivered(self):
        """Each launch that the server could not send to a node: the job, and the monotonic time."""
        return []

    def interrupted(self):
        """Likewise, each launch that a node's daemon found half done at its own start."""
        return []

    def untold(self):
        """Each job and other node that the job's first node could not tell of its end."""
        return set()

    def revive(self):
        """Starts again, and names, the daemons that are known to crash on their own."""
        return []

    def server_stopped(self):
        return self.stopped(SERVER, self.server)

    def _kill_above(self, job, title):
        """KILLs the nearest ancestor of the job's script that has this name."""
        node, pid = job.starts()[-1]
        rows = self.lab.run(node, "ps -e -o pid=,ppid=,comm=").splitlines()
        table = {row.split()[0]: row.split(None, 2)[1:] for row in rows}
        while pid in table and not table[pid][1].startswith(title):
            pid = table[pid][0]
        if pid in table:
            self.lab.call(node, f"kill -KILL {pid}")


class GridEngine(Site):
    name = "sge"
    share = 1  # it takes twice as long over each
    resend_delay = 300.0  # MAX_JOB_DELIVER_TIME in its source
    ended_by_first_node = (plan.SSH, plan.TASK)
    server, node_daemon = "sge_qmaster", "sge_execd"
    programs = (server, node_daemon, "qsub")
    delete = "qdel"
    put_back = "qmod -cq all.q"
    logs = ("/var/spool/gridengine/qmaster/messages", "/var/spool/gridengine/execd/*/messages")

    def wire(self):
        super().wire()
        for node in plan.NODES:
            Grid(self.lab).await_wrapper(node)

    def submission(self, job, script):
        first = f"all.q@{job.nodes[0]}"
        has_task = any(each.launch == plan.TASK for each in job.litter)
        parallel = f"-pe {'tight' if has_task else 'loose'} 2 -masterq {first} -q all.q"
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


class Slurm(Site):
    name = "slurm"
    server, node_daemon = "slurmctld", "slurmd"
    programs = (server, node_daemon, "munged")
    delete = "scancel"
    put_back = "scontrol update NodeName=node[1-2] State=RESUME"
    logs = ("/var/log/slurm*.log",)
    # Its shortest time limit is a minute.
    endings = tuple(each for each in plan.ENDINGS if each != plan.TIME_LIMIT)

    def submission(self, job, script):
        where = f"-N {len(job.nodes)} -w {','.join(job.nodes)}"
        return f"sbatch --parsable {where} -o {script}.out {script}"

    def as_task(self, node):
        return f"timeout 20 srun -N1 -n1 -w {node}"

    def kill_supervisor(self, job):
        self._kill_above(job, "slurmstepd")

    def listed(self):
        text = self.ask("squeue -h -o '%i %r'")
        if text is None:
            return None
        # A requeued job would be held, or wait for two minutes. `runs` still counts it.
        for job in re.findall(r"(?m)^(\d+) (?:BeginTime|.*held)$", text):
            self.ask(f"scontrol release {job}; scontrol update JobId={job} StartTime=now")
        return {row.split()[0] for row in text.splitlines()}

    def out(self):
        return (self.ask("sinfo -hN -t drain,down,fail -o '%N %T %E'") or "").splitlines()

    def silent(self):
        return self.answer("sinfo -hN -t no_respond -o '%N %T'").splitlines()

    def runs(self):
        found = re.findall(
            r"(?m)^JobId=(\d+).* Restarts=(\d+)", self.answer("scontrol -o show job")
        )
        return {job: int(restarts) + 1 for job, restarts in found}


class Torque(Site):
    name = "torque"
    ended_by_first_node = (plan.SSH,)
    forgets_limits = True  # `init_abort_jobs` polls only the jobs that have sisters
    server, node_daemon = "pbs_server", "pbs_mom"
    programs = ()  # they are under TORQUE_PREFIX
    delete = "qdel"
    put_back = "pbsnodes -c node1 node2"
    logs = ("/var/spool/torque/*_logs", f"{MOM_PRIV}/jobs")
    # Nothing of root's stays with its jobs.
    endings = tuple(each for each in plan.ENDINGS if each != plan.SUPERVISOR_KILLED)

    def wire(self):
        for node in plan.NODES:
            self.lab.run(node, f"echo '$status_update_time 3' >>{MOM_PRIV}/config")
            # The MOM waits this long to resend an obituary that an outage lost, if a KILL has come
            # since. The usual five minutes would outlast the soak's patience.
            self.lab.run(node, f"echo '$prologalarm 135' >>{MOM_PRIV}/config")
            # Likewise the ten minutes that it waits for a sister's last reply, lost in an outage.
            self.lab.run(node, f"echo '$job_exit_wait_time 30' >>{MOM_PRIV}/config")
            Batch(self.lab).configure(node, "$check_poll_time 2")
        super().wire()

    @contextmanager
    def server_stopped(self):
        # pbs_sched may crash when its server goes.
        self.revive()
        with self.stopped(SERVER, "pbs_sched"), super().server_stopped():
            yield

    def undelivered(self):
        text = self.lab.call(SERVER, "cat /var/spool/torque/server_logs/*").stdout
        found = re.findall(r"(?m)^(.{19}).*;Job;(\d+)\.\w+;unable to run job, send to MOM", text)
        return [(job, _monotonic(at)) for at, job in found]

    def interrupted(self):
        server = self.lab.call(SERVER, "cat /var/spool/torque/server_logs/*").stdout
        logs = (self.lab.run(node, "cat /var/spool/torque/mom_logs/*") for node in plan.NODES)
        found = (each for mom in logs for each in given_up_after_restart(server, mom))
        return [(job, _monotonic(at)) for at, job in found]

    def untold(self):
        logs = (self.lab.run(node, "cat /var/spool/torque/mom_logs/*") for node in plan.NODES)
        failure = r";Job;(\d+)\.\w+;send_sisters: +cannot open tcp connection .* \((\w+)\)"
        return set(re.findall(failure, "\n".join(logs)))

    def revive(self):
        # It may also crash when a MOM goes.
        if self.lab.call(SERVER, "ps -C pbs_sched").returncode == 0:
            return []
        self.lab.call(SERVER, "pbs_sched </dev/null >/dev/null 2>&1")
        return ["pbs_sched"]

    def submission(self, job, script):
        limit = ",walltime=4" if job.ending == plan.TIME_LIMIT else ""
        return f"qsub -l nodes={'+'.join(job.nodes)}{limit} -j oe -o {script}.out {script}"

    def as_task(self, node):
        return f"timeout 20 pbsdsh -h {node}"

    def listed(self):
        text = self.ask("qstat")
        if text is None:
            return None
        rows = (row.split() for row in text.splitlines()[2:])
        return {row[0].partition(".")[0] for row in rows if row[4] != "C"}

    def out(self):
        return (self.ask("pbsnodes -l offline") or "").splitlines()

    def silent(self):
        return self.answer("pbsnodes -l").splitlines()

    def runs(self):
        entries = self.answer("qstat -f -1").split("Job Id: ")[1:]
        counts = ((each, re.search(r"start_count = (\d+)", each)) for each in entries)
        return {each.partition(".")[0]: int(count[1]) for each, count in counts if count}


def _monotonic(logged):
    offset = time.time() - time.monotonic()
    return time.mktime(time.strptime(logged, "%m/%d/%Y %H:%M:%S")) - offset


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


SITES = {site.name: site for site in (GridEngine, Slurm, Torque)}
