"""The MOM of this node: its process, its files in `mom_priv`, and the ids of its jobs."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import folders, proc
from jobreaper.model import Process, TrackedJob
from jobreaper.schedulers.pbs import BY_SIGNAL
from jobreaper.state import job_files

MAX_FILE_BYTES = 16 << 20
_LONGEST_STEM = 61  # Torque's PBS_JOBBASE
_NUMBER = r"[0-9]+(-[0-9]+|\[[0-9]+\])?"
_NAME = rf"{_NUMBER}\..+"
_NAME_WITH_SERVER = rf"{_NUMBER}\..+\..+"


def main_process(mom_priv: str) -> Process | None:
    """It holds the lock. Its forks have its name, and lead sessions as it does."""
    return proc.basics(folders.lock_holder(f"{mom_priv}/mom.lock"))


def is_job_leader(process: Process, main: Process) -> bool:
    """Whether this is the MOM's fork that is about to become a job, or to start its shell."""
    return (
        process.ppid == main.pid
        and process.sid == process.pid
        and proc.program(process.pid) == proc.program(main.pid) != ""
    )


def is_left_in_session(process: Process, starter: int) -> bool:
    """Once the job's shell has ended. The starter's other child is the MOM's own pbs_demux."""
    return process.sid == starter and starter not in (process.pid, process.ppid)


def has_files(mom_priv: str, label: str) -> bool:
    """Raises OSError if there is no telling, as when a name that we cannot read may be its."""
    folder = f"{mom_priv}/jobs"
    try:
        names = os.listdir(folder)
    except PermissionError:
        return _has_files_by_look_up(folder, label)
    numbers = set(map(without_server, _file_stems(label)))
    if not numbers.isdisjoint(map(without_server, names)):
        return True
    # Where ids have a server, a name without one may have been cut short within its number.
    usual_name = _NAME_WITH_SERVER if "." in label else _NAME
    for name in names:
        if not re.fullmatch(usual_name, name):
            raise OSError(f"cannot tell which job {name!r} in {folder} belongs to")
    return False


def _has_files_by_look_up(folder: str, label: str) -> bool:
    """A user may look a name up, but not list them."""
    os.stat(f"{folder}/.")
    for stem in _file_stems(label):
        for kind in ("JB", "SC", "TK"):
            with suppress(FileNotFoundError):
                os.lstat(f"{folder}/{stem}.{kind}")
                return True
    if len(label) > _LONGEST_STEM:  # the server may also change the end of a name that it cuts
        raise OSError(f"only root can tell whether {folder} has files of {label}")
    return False


def _file_stems(label: str) -> set[str]:
    """For `16[3].server`, Torque writes `16-3.server` and OpenPBS the id as it is."""
    return {torque_stem(label), label}


def torque_stem(label: str) -> str:
    return re.sub(r"\[(\d+)\]", r"-\1", label)[:_LONGEST_STEM]


def without_server(name: str) -> str:
    return name.partition(".")[0]


def hosts(exec_host: str) -> tuple[str, ...]:
    names = (slots.partition("/")[0] for slots in exec_host.split("+"))
    return tuple(dict.fromkeys(filter(None, names)))


def setting(config: str, name: str) -> str:
    """The value of a `$name` in the text of the MOM's config; the last one counts."""
    lines = re.findall(r"(?m)^[ \t]*\$(\w+)[ \t]+([^#\n]*)", config)
    values: dict[str, str] = {key.lower(): value for key, value in lines}
    return values.get(name, "").strip()


def read_config(mom_priv: str) -> str:
    try:
        return os.fsdecode(files.read_plain(f"{mom_priv}/config", MAX_FILE_BYTES, follow=True))
    except FileNotFoundError:
        return ""


def split_label(label: str) -> tuple[str, str]:
    """The job's number and its task in an array. `$job_suffix_alias` and clones add to them."""
    if match := re.fullmatch(r"([\w-]+)(?:\[(\d+)\])?(?:\.[\w.@-]+)?", label):
        return match[1], match[2] or ""
    raise ValueError(f"{label!r} is not a job's id")


def running_attempts(scheduler: str, label: str) -> list[TrackedJob]:
    """Oldest first. There are several where an attempt got no epilogue."""
    tracked_jobs = job_files.of_job(scheduler, *split_label(label))
    return [
        each for each in tracked_jobs if each.job.label == label and each.state == job_files.RUNNING
    ]


def fatal_signal(status: int | None) -> str:
    if not status or status <= BY_SIGNAL:
        return ""
    from jobreaper import units  # which a clean job has no use for

    return units.describe_signal(status - BY_SIGNAL)
