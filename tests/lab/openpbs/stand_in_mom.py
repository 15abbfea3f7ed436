"""Stands in for a MOM and its pbs_python, around the real hook. Run it as root, inside the lab.

    stand_in_mom.py INPUT...    gives the hook each captured event in turn

A launch then starts what the hook has left in the event, as ana and with our input. Once that has
ended its session gets KILL. Prints each task's exit status.
"""

import ctypes
import fcntl
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

MOM_PRIV = Path("/var/spool/pbs/mom_priv")
ANA = 2001
PR_SET_NAME = 15


class Attributes(dict):
    """pbs_python gives None for what is not set."""

    __getattr__ = dict.get

    def __missing__(self, name):
        return None


def variables(text):
    return dict(each.split("=", 1) for each in text.strip('"').split(","))


def event_of(path):
    told = dict(re.findall(r"(?m)^pbs\.event\(\)\.([^=]+)=(.*)", Path(path).read_text()))
    job = Attributes({name[4:]: told[name] for name in told if name.startswith("job.")})
    job.update(
        Resource_List=Attributes(),
        Variable_List=variables(job.Variable_List),
    )
    return SimpleNamespace(
        type=told["type"],
        job=job,
        progname=told.get("progname"),
        argv=[told[name] for name in told if name.startswith("argv[")],
        env=variables(told["env"]) if "env" in told else None,
    )


def be_pbs_python(path):
    event = event_of(path)

    def accept():
        Path(f"{path}.out").write_text("\0".join([event.progname or "", *event.argv]))
        sys.exit()

    event.accept = accept
    sys.modules["pbs"] = SimpleNamespace(event=lambda: event, logmsg=print, LOG_ERROR="")
    exec((MOM_PRIV / "hooks/jobreaper.PY").read_text(), {})


def run_hook(sample):
    """Gives the program and arguments to launch."""
    path = shutil.copy(sample, MOM_PRIV / "hooks/tmp")
    command = [sys.executable, "-IS", __file__, "-i", path]
    hook = os.posix_spawn(sys.executable, command, {}, setsid=True)
    status = os.waitstatus_to_exitcode(os.waitpid(hook, 0)[1])
    with suppress(ProcessLookupError):
        os.killpg(hook, signal.SIGKILL)
    if status:  # the MOM skips the hook
        return event_of(sample).progname, *event_of(sample).argv
    return Path(f"{path}.out").read_text().split("\0")


def launch(sample):
    if not (task := os.fork()):
        os.setsid()
        program, *arguments = run_hook(sample)
        event = event_of(sample)
        if not event.argv:
            arguments[:1] = [f"-{os.path.basename(program)}"]
        os.setgroups([])
        os.setgid(ANA)
        os.setuid(ANA)
        os.execve(program, arguments, event.env)
    print("status", os.waitstatus_to_exitcode(os.waitpid(task, 0)[1]), flush=True)
    with suppress(ProcessLookupError):
        os.killpg(task, signal.SIGKILL)


def be_mom(samples):
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"pbs_mom", 0, 0, 0)
    with open(MOM_PRIV / "mom.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        for sample in samples:
            (launch if event_of(sample).type == "execjob_launch" else run_hook)(sample)


if __name__ == "__main__":
    be_pbs_python(sys.argv[2]) if sys.argv[1] == "-i" else be_mom(sys.argv[1:])
