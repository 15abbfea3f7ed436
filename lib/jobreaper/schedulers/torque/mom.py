"""The MOM of this node: its process, its files in `mom_priv`, and the ids of its jobs."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import folders, proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import GRACE_VARIABLE, Process, TrackedJob
from jobreaper.schedulers.torque import NAME, adapter
from jobreaper.state import job_files

USUAL_HOMES = ("/var/spool/torque", "/var/lib/torque", "/var/spool/pbs")
USUAL_ALARM = 300
ALARM_COMES_EARLY = 10  # the MOM kills a hook so many seconds before `$prologalarm`
_MAX_FILE_BYTES = 16 << 20
_LONGEST_STEM = 61  # Torque's PBS_JOBBASE
_NUMBER = r"[0-9]+(-[0-9]+|\[[0-9]+\])?"
_NAME = rf"{_NUMBER}\..+"
_NAME_WITH_SERVER = rf"{_NUMBER}\..+\..+"


class JobFile(NamedTuple):
    """What `jobs/ID.JB` says. The node file will not do: the job's owner can choose its lines."""

    uid: int | None = None
    nodes: tuple[str, ...] = ()
    cookie: str = ""
    start_time: int = 0  # moved on by the time that the job was suspended
    walltime: int | None = None  # its limit, in seconds
    asked_grace: str = ""  # its owner's word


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
    """Once the job's shell has ended. The starter's other child is Torque's own pbs_demux."""
    return process.sid == starter and starter not in (process.pid, process.ppid)


def job_file(mom_priv: str, label: str) -> JobFile:
    """Empty where there is none yet, or it is not XML, as before Torque 4.2 and in OpenPBS."""
    number = _without_server(_torque_stem(label))
    with suppress(OSError):
        for name in os.listdir(f"{mom_priv}/jobs"):
            # A long id is cut short in the file's name.
            if name.endswith(".JB") and _without_server(name) == number:
                text = os.fsdecode(files.read_plain(f"{mom_priv}/jobs/{name}", _MAX_FILE_BYTES))
                if text.startswith("<?xml") and _element(text, 1, "jobid") == label:
                    return _parse(text)
    return JobFile()


def has_files(mom_priv: str, label: str) -> bool:
    """Raises OSError if there is no telling, as when a name that we cannot read may be its."""
    folder = f"{mom_priv}/jobs"
    try:
        names = os.listdir(folder)
    except PermissionError:
        return _has_files_by_look_up(folder, label)
    numbers = set(map(_without_server, _file_stems(label)))
    if not numbers.isdisjoint(map(_without_server, names)):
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
    return {_torque_stem(label), label}


def _torque_stem(label: str) -> str:
    return re.sub(r"\[(\d+)\]", r"-\1", label)[:_LONGEST_STEM]


def _without_server(name: str) -> str:
    return name.partition(".")[0]


def hosts(exec_host: str) -> tuple[str, ...]:
    names = (slots.partition("/")[0] for slots in exec_host.split("+"))
    return tuple(dict.fromkeys(filter(None, names)))


def is_openpbs() -> bool:
    return os.path.exists("/etc/pbs.conf")


def homes() -> list[str]:
    """Where Torque may keep its files on this host, likeliest first."""
    notes = adapter.read_notes()
    noted = notes and os.path.dirname(notes.mom_priv)
    return list(filter(None, (os.environ.get("PBS_HOME"), noted, *USUAL_HOMES)))


def setting(config: str, name: str) -> str:
    """The value of a `$name` in the text of the MOM's config; the last one counts."""
    lines = re.findall(r"(?m)^[ \t]*\$(\w+)[ \t]+([^#\n]*)", config)
    values: dict[str, str] = {key.lower(): value for key, value in lines}
    return values.get(name, "").strip()


def hook_time(config: str) -> int:
    """The seconds after which the MOM kills a prologue or epilogue."""
    alarm = setting(config, "prologalarm")
    return (int(alarm) if alarm.isdecimal() else USUAL_ALARM) - ALARM_COMES_EARLY


def read_config(mom_priv: str) -> str:
    try:
        return os.fsdecode(files.read_plain(f"{mom_priv}/config", _MAX_FILE_BYTES, follow=True))
    except FileNotFoundError:
        return ""


def _parse(text: str) -> JobFile:
    return JobFile(
        _number(text, "execution_uid"),
        hosts(_element(text, 2, "exec_host")),
        _element(text, 2, "cookie"),
        _number(text, "start_time") or 0,
        _walltime(text),
        _variable(text, GRACE_VARIABLE),
    )


def _walltime(text: str) -> int | None:
    limits = text.partition("\n    <Resource_List>")[2].partition("</Resource_List>")[0]
    match = re.fullmatch(r"(\d{1,20}):(\d\d):(\d\d)", _element(limits, 3, "walltime"))
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3]) if match else None


def _variable(text: str, name: str) -> str:
    """A comma within a value has a backslash before it."""
    if name not in text:  # as for most jobs, and a pattern is slow to compile
        return ""
    found = re.search(rf"(?:^|(?<!\\),){name}=((?:\\.|[^,])*)", _element(text, 2, "Variable_List"))
    return found[1] if found else ""


def _number(text: str, name: str) -> int | None:
    value = _element(text, 1, name)
    return int(value) if value.isdecimal() and len(value) <= 20 else None


def _element(text: str, depth: int, name: str) -> str:
    # Not by an XML parser, which a control character in a job's variable would stop.
    # The MOM escapes each `<`, so the job's owner cannot add an element.
    for rest in text.split(f"\n{'  ' * depth}<{name}")[1:]:
        attributes, _, content = rest.partition(">")
        value, _, next_tag = content.partition("<")
        if attributes[:1] in ("", " ") and next_tag.startswith("/"):
            return value
    return ""


def split_label(label: str) -> tuple[str, str]:
    """The job's number and its task in an array. `$job_suffix_alias` and clones add to them."""
    if match := re.fullmatch(r"([\w-]+)(?:\[(\d+)\])?(?:\.[\w.@-]+)?", label):
        return match[1], match[2] or ""
    raise ValueError(f"{label!r} is not a job's id")


def running_attempts(label: str) -> list[TrackedJob]:
    """Oldest first. There are several where an attempt got no epilogue."""
    tracked_jobs = job_files.of_job(NAME, *split_label(label))
    return [
        each for each in tracked_jobs if each.job.label == label and each.state == job_files.RUNNING
    ]
