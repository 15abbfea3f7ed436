"""Where Torque's MOM keeps its files, and what its file of a job says."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.model import GRACE_VARIABLE
from jobreaper.schedulers.pbs import moms
from jobreaper.schedulers.torque import adapter

USUAL_HOMES = ("/var/spool/torque", "/var/lib/torque", "/var/spool/pbs")
USUAL_ALARM = 300
ALARM_COMES_EARLY = 10  # the MOM kills a hook so many seconds before `$prologalarm`


class JobFile(NamedTuple):
    """What `jobs/ID.JB` says. The node file will not do: the job's owner can choose its lines."""

    uid: int | None = None
    nodes: tuple[str, ...] = ()
    cookie: str = ""
    start_time: int = 0  # moved on by the time that the job was suspended
    walltime: int | None = None  # its limit, in seconds
    asked_grace: str = ""  # its owner's word


def job_file(mom_priv: str, label: str) -> JobFile:
    """Empty where there is none yet, or it is not XML, as before Torque 4.2 and in OpenPBS."""
    number = moms.without_server(moms.torque_stem(label))
    with suppress(OSError):
        for name in os.listdir(f"{mom_priv}/jobs"):
            # A long id is cut short in the file's name.
            if name.endswith(".JB") and moms.without_server(name) == number:
                text = os.fsdecode(files.read_plain(f"{mom_priv}/jobs/{name}", moms.MAX_FILE_BYTES))
                if text.startswith("<?xml") and _element(text, 1, "jobid") == label:
                    return _parse(text)
    return JobFile()


def homes() -> list[str]:
    """Where Torque may keep its files on this host, likeliest first."""
    notes = adapter.read_notes()
    noted = notes and os.path.dirname(notes.mom_priv)
    return list(filter(None, (os.environ.get("PBS_HOME"), noted, *USUAL_HOMES)))


def hook_time(config: str) -> int:
    """The seconds after which the MOM kills a prologue or epilogue."""
    alarm = moms.setting(config, "prologalarm")
    return (int(alarm) if alarm.isdecimal() else USUAL_ALARM) - ALARM_COMES_EARLY


def _parse(text: str) -> JobFile:
    return JobFile(
        _number(text, "execution_uid"),
        moms.hosts(_element(text, 2, "exec_host")),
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
