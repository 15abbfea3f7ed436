import re

from soak import plan
from soak.sites.base import SERVER, SLOTS, Site, monotonic
from tests.lab.slurm.partition import CONF


class Slurm(Site):
    name = "slurm"
    server, node_daemon = "slurmctld", "slurmd"
    programs = (server, node_daemon, "munged")
    senders = ("slurmd", "slurmstepd")
    id_variable = "SLURM_JOB_ID"
    delete = "scancel"
    put_back = "scontrol update NodeName=node[1-2] State=RESUME"
    logs = ("/var/log/slurm*.log",)
    # Its shortest time limit is a minute.
    endings = tuple(each for each in plan.ENDINGS if each != plan.TIME_LIMIT)

    def prepare(self):
        """As on Debian, the controller runs as `slurm`."""
        partitions = " ".join(f"'PartitionName={queue} Nodes=ALL'" for queue in plan.QUEUES)
        with self.server_stopped():
            self.lab.run(
                SERVER,
                f"sed -i 's/CPUs=16/CPUs={SLOTS}/' {CONF} && printf '%s\\n' {partitions}"
                f" SlurmUser=slurm MinJobAge=1800 >>{CONF} &&"
                " chown -R slurm: /var/spool/slurmctld /var/log/slurmctld.log",
            )
            for node in plan.NODES:
                daemon = self.node_daemon
                self.lab.run(node, f"{self._stop_command(daemon)}; {self._start_command(daemon)}")

    def adapted(self, job):
        """The script runs on the lowest of the job's nodes."""
        return job._replace(nodes=tuple(sorted(job.nodes)))

    def submission(self, job, script):
        where = f"-p {job.queue} -N {len(job.nodes)} -w {','.join(job.nodes)}"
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

    def undelivered(self):
        log = self.lab.run(SERVER, "cat /var/log/slurmctld.log")
        return [(job, monotonic(at, "%Y-%m-%dT%H:%M:%S")) for at, job in unanswered_launches(log)]

    def runs(self):
        found = re.findall(
            r"(?m)^JobId=(\d+).* Restarts=(\d+)", self.answer("scontrol -o show job")
        )
        return {job: int(restarts) + 1 for job, restarts in found}


def unanswered_launches(controller_log):
    """The time and job of each. The controller then requeues the job, though it may have begun.

    slurmd answers before it runs a Prolog, and nobody else in the soak asks for a requeue.
    """
    launched = {}
    pattern = r"(?m)^\[(.{19})\S* .*?(Allocate|Started|_job_complete: requeue) JobId=(\d+) "
    for at, event, job in re.findall(pattern, controller_log):
        if not event.endswith("requeue"):
            launched[job] = at
        elif job in launched:
            yield launched.pop(job), job
