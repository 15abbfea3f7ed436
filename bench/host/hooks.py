"""The real hook scripts, each called as its scheduler calls it, for a job that does nothing."""

import fcntl
import glob
import itertools
import json
import os
import pickle
import subprocess
import time

from measure import JOBREAPER, Sample, timed

FOLDER = "/usr/libexec/jobreaper/installed"
MOM_PRIV = "/var/spool/torque/mom_priv"
_FIRST_ID = 1_000_000
_ids = itertools.count(_FIRST_ID)


def _write(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


class GridEngine:
    """`cat` is the shepherd: the start is over once it echoes, and the end begins as it exits."""

    name = "Grid Engine"

    def __init__(self):
        subprocess.run([JOBREAPER, "hooks", FOLDER], check=True, stdout=subprocess.DEVNULL)
        with open(f"{FOLDER}/shepherd_cmd") as file:
            head, tail = file.read().split('SITE_SHEPHERD_CMD = ""')  # fails unless it is there
        _write(f"{FOLDER}/shepherd_cmd", f'{head}SITE_SHEPHERD_CMD = "/bin/cat"{tail}')

    def start(self):
        folder = f"/var/spool/execd/active_jobs/{next(_ids)}.1"
        method = f"{FOLDER}/terminate_method $job_pid"
        settings = f"job_owner=ana\nqueue=all.q\nadd_grp_id=65400\nterminate_method={method}\n"
        _write(f"{folder}/config", f"{settings}enable_addgrp_kill=1\n")
        _write(f"{folder}/usage", "exit_status=0\nsignal=0\n")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        sample = Sample()
        self.wrapper = subprocess.Popen([f"{FOLDER}/shepherd_cmd"], cwd=folder, **pipes)
        self.wrapper.stdin.write(b"\n")
        self.wrapper.stdout.read(1)
        self._start = sample.stop()
        return sample

    def end(self):
        sample = Sample()
        self.wrapper.stdin.close()
        sample.wait(self.wrapper.pid).stop()
        self.wrapper.returncode, self._start.megabytes = 0, sample.megabytes
        return sample


def _as_main_mom(mom_priv):
    lock = os.open(f"{mom_priv}/mom.lock", os.O_RDWR | os.O_CREAT)
    fcntl.lockf(lock, fcntl.LOCK_EX)


def _in_fork(call_hook):
    """This process is the MOM, and forks the job's leader."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.setsid()
        os.write(writer, pickle.dumps(call_hook()))
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as file:
        sample = pickle.load(file)
    os.waitpid(pid, 0)
    time.sleep(0.01)  # for its orphan to be done
    return sample.collect_orphans()


class Torque:
    name = "Torque"

    def __init__(self):
        _write(f"{MOM_PRIV}/config", "")
        os.makedirs(f"{MOM_PRIV}/jobs", exist_ok=True)
        subprocess.run([JOBREAPER, "install", "torque"], check=True, stdout=subprocess.DEVNULL)
        _as_main_mom(MOM_PRIV)

    def start(self):
        self._label = f"{next(_ids)}.node1"
        job_file = '<?xml version="1.0"?>\n<job>\n  <jobid>{}</jobid>\n  <execution_uid>2001</e>\n'
        _write(f"{MOM_PRIV}/jobs/{self._label}.JB", job_file.format(self._label))
        return self._call("prologue", "ana", "ana", "job", "nodes=1", "batch", "")

    def end(self):
        started = f"time;08;pbs_mom;Job;TMomFinalizeJob3;job {self._label} started, pid = 1\n"
        _write(f"{MOM_PRIV}/../mom_logs/{time.strftime('%Y%m%d')}", started)
        sample = self._call("epilogue", "ana", "ana", "job", "1", "", "", "batch", "", "0")
        os.unlink(f"{MOM_PRIV}/jobs/{self._label}.JB")
        return sample

    def _call(self, hook, *arguments):
        return _in_fork(lambda: timed(f"{MOM_PRIV}/{hook}", self._label, *arguments))


class OpenPBS:
    """Only the node's program. OpenPBS first starts `pbs_python`, for any hook."""

    name = "OpenPBS"

    def __init__(self):
        _write("/etc/pbs.conf", "PBS_HOME=/var/spool/pbs\nPBS_START_MOM=1\n")
        os.makedirs("/var/spool/pbs/mom_priv/jobs", exist_ok=True)
        subprocess.run([JOBREAPER, "install", "openpbs"], check=True, stdout=subprocess.DEVNULL)
        os.unlink("/etc/pbs.conf")  # so that Torque can be wired here next
        _as_main_mom("/var/spool/pbs/mom_priv")

    def start(self):
        self._label = f"{next(_ids)}.node1"
        launch = {"task_number": "1", "may_change": True}
        return _in_fork(lambda: self._call(kind="launch", pid=os.getpid(), **launch))

    def end(self):
        return _in_fork(lambda: self._call(kind="end", exit_status=0))

    def _call(self, **event):
        """It is done once it has closed its output."""
        event.update(label=self._label, owner="ana", queue="workq", first_node=True, hosts="node1")
        event.update(called=time.clock_gettime(time.CLOCK_BOOTTIME), patience=10, longest_wait=60)
        sample = Sample()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        program = subprocess.Popen([f"{FOLDER}/openpbs_event"], start_new_session=True, **pipes)
        with program.stdin:
            program.stdin.write(json.dumps(event).encode())
        program.stdout.read()
        return sample.stop()


class Slurm:
    name = "Slurm"

    def __init__(self):
        _write("/etc/slurm/slurm.conf", "ClusterName=a\nSlurmdLogFile=/var/log/slurmd.log\n")
        _write("/var/log/slurmd.log", "")
        os.makedirs("/var/spool/slurmd", exist_ok=True)
        subprocess.run([JOBREAPER, "install", "slurm"], check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._given = {
            "SLURM_CONF": "/etc/slurm/slurm.conf",
            "SLURMD_NODENAME": "node1",
            "SLURM_NODELIST": "node1",
            "SLURM_JOB_ID": str(next(_ids)),
            "SLURM_JOB_UID": "2001",
            "SLURM_JOB_USER": "ana",
            "SLURM_JOB_EXIT_CODE": "0",
        }
        return self._call("prolog")

    def end(self):
        job = self._given["SLURM_JOB_ID"]
        with open("/var/log/slurmd.log", "a") as log:
            print(f"[time] Launching batch job {job} for UID 2001", file=log)
            print(f"[time] [{job}.batch] done with job", file=log)
        return self._call("epilog")

    def _call(self, kind):
        sample = timed(f"/etc/slurm/jobreaper/slurm_{kind}", environment=self._given)
        time.sleep(0.01)
        return sample.collect_orphans()


def check_records():
    """A hook exits 0 on any fault, so one that did nothing would give the best figure."""
    for number in range(_FIRST_ID, next(_ids)):
        (path,) = glob.glob(f"/var/spool/jobreaper/jobs/{number}/*")
        with open(path) as record:
            kinds = {json.loads(line)["event"] for line in record}
        assert kinds & {"start", "end", "fault"} == {"start", "end"}, (path, kinds)
