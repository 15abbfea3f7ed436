"""What lies beyond the node: the schedulers' servers, and the other nodes."""

import json
import os
import time
from collections import defaultdict

from jobreaper.cluster.calls import Answers
from jobreaper.schedulers.commands import NoAnswer

ADDRESSES = {"node1": "10.0.0.1", "node2": "10.0.0.2", "node3": "10.0.0.3", "login": "10.0.0.100"}


class Servers:
    """Answers the schedulers' commands in their own formats."""

    def __init__(self):
        self.are_down = False
        self.nodes = ["node1", "node2", "node3"]  # as Slurm names them
        self.hosts = {}  # of those whose NodeHostname is not that name
        self.questions = []
        self.meanwhile = lambda: None  # what happens while a question is out
        self.slurm_jobs = {}  # by id: the values for squeue's format
        self.sge_jobs = set()
        self.torque_jobs = set()

    def tell_slurm(self, job_id, user, state, started, partition="batch", nodes="node1"):
        began = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(started))
        values = (job_id, job_id, str(user.uid), user.name, partition, state, began, nodes, "job")
        self.slurm_jobs[job_id] = dict(zip("AiUuPTSNj", values), F=job_id)

    def beside(self, own_program, program):
        return program

    def run(self, *command, empty_if=None, patience=0):
        program = os.path.basename(command[0])
        self.questions.append(program)
        self.meanwhile()
        if self.are_down:
            raise NoAnswer(f"{program} got no answer")
        return getattr(self, f"_{program}")(command[1:])

    def _squeue(self, arguments):
        if any(each.startswith("--Format=") for each in arguments):
            return ""  # it remembers no job's end
        fields = next(each for each in arguments if each.startswith("--format=")).split("%")[1:]
        wanted = [arguments[-1]] if "-j" in arguments else self.slurm_jobs
        jobs = filter(None, map(self.slurm_jobs.get, wanted))
        rows = [defaultdict(lambda: "JOBID"), *jobs]  # the heading comes first
        return "\n".join("".join(row[each[0]] + each[1:] for each in fields) for row in rows)

    def _sinfo(self, arguments):
        if "NodeHost" in arguments[-1]:
            return "".join(f"{name}|{self.hosts.get(name, name)}\n" for name in self.nodes)
        return "".join(f"{name}|idle|none\n" for name in self.nodes)

    def _sacct(self, arguments):
        return ""

    def _condor_who(self, arguments):
        return ""

    def _qstat(self, arguments):
        jobs = "".join(
            f'<job_list state="running"><JB_job_number>{job_id}</JB_job_number><state>r</state>'
            "<queue_name>batch@node1</queue_name></job_list>"
            for job_id in self.sge_jobs
        )
        return f"<job_info><queue_info>{jobs}</queue_info><job_info/></job_info>"

    def _pbsnodes(self, arguments):
        jobs = ",".join(f"0/{label}" for label in self.torque_jobs)
        return f"<Data><Node><name>node1</name><jobs>{jobs}</jobs></Node></Data>"


class OtherNodes:
    """Notes each call by ssh. A node that is up replies that it has reaped `leftovers`."""

    def __init__(self, clock):
        self._clock = clock
        self.down = set()
        self.leftovers = {}
        self.calls = []

    def ask(self, requests, connect, work, settings=None, limit=0):
        answers = Answers({}, {})
        for node, request in requests.items():
            self.calls.append(
                {"node": node, "uptime": self._clock.uptime, **json.loads(json.dumps(request))}
            )
            if node in self.down:
                answers.unreached[node] = "No route to host"
            else:
                fates = {"stuck": 0, "spared": 0, "observed": 0}
                answers.replies[node] = {"fates": {**fates, "ended": self.leftovers.pop(node, 0)}}
        return answers

    def called(self):
        return [call["node"] for call in self.calls]
