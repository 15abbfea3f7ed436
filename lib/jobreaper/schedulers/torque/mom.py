"""The MOM of this node: its process, and its own files in `mom_priv`."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import folders, proc
from jobreaper.light_typing import NamedTuple
from jobreaper.model import Process
from jobreaper.schedulers.torque import site

USUAL_HOMES = ("/var/spool/torque", "/var/lib/torque", "/var/spool/pbs")
_MAX_FILE_BYTES = 16 << 20


class JobFile(NamedTuple):
    """What `jobs/ID.JB` says. The node file will not do: the job's owner can choose its lines."""

    uid: int | None = None
    nodes: tuple[str, ...] = ()
    cookie: str = ""
    start_time: int = 0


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


def job_file(mom_priv: str, label: str) -> JobFile:
    """Empty where there is none yet, or it is not XML, as before Torque 4.2 and in OpenPBS."""
    stem = re.sub(r"\[(\d+)\]", r"-\1", label)
    with suppress(OSError):
        for name in os.listdir(f"{mom_priv}/jobs"):
            # A long id is cut short in the file's name.
            if name.endswith(".JB") and name.partition(".")[0] == stem.partition(".")[0]:
                text = os.fsdecode(files.read_plain(f"{mom_priv}/jobs/{name}", _MAX_FILE_BYTES))
                if text.startswith("<?xml") and _element(text, 1, "jobid") == label:
                    return _parse(text)
    return JobFile()


def has_files(mom_priv: str, label: str) -> bool:
    """Raises OSError if there is no telling."""
    stem = re.sub(r"\[(\d+)\]", r"-\1", label)
    try:
        names = os.listdir(f"{mom_priv}/jobs")
    except PermissionError:  # a user may look a name up, but not list them
        os.stat(f"{mom_priv}/jobs/.")
        return any(os.path.exists(f"{mom_priv}/jobs/{stem}.{kind}") for kind in ("JB", "SC"))
    return any(name.partition(".")[0] == stem.partition(".")[0] for name in names)


def hosts(exec_host: str) -> tuple[str, ...]:
    names = (slots.partition("/")[0] for slots in exec_host.split("+"))
    return tuple(dict.fromkeys(filter(None, names)))


def is_openpbs() -> bool:
    return os.path.exists("/etc/pbs.conf")


def homes() -> list[str]:
    """Where Torque may keep its files on this host, likeliest first."""
    notes = site.read()
    noted = notes and os.path.dirname(notes.mom_priv)
    return list(filter(None, (os.environ.get("PBS_HOME"), noted, *USUAL_HOMES)))


def setting(config: str, name: str) -> str:
    """The value of a `$name` in the text of the MOM's config; the last one counts."""
    values = re.findall(rf"(?im)^[ \t]*\${name}[ \t]+([^#\n]*)", config)
    return values[-1].strip() if values else ""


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
    )


def _number(text: str, name: str) -> int | None:
    value = _element(text, 1, name)
    return int(value) if value.isdecimal() and len(value) <= 20 else None


def _element(text: str, depth: int, name: str) -> str:
    # Not by an XML parser, which a control character in one of her variables would stop.
    # The MOM escapes her `<`, so she cannot add an element.
    match = re.search(rf"\n {{{2 * depth}}}<{name}(?: [^>]*)?>([^<]*)</", text)
    return match[1] if match else ""
