"""The server's accounting files. They are on its host alone, and as a rule only for root."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from jobreaper.errors import Failure
from jobreaper.light_typing import NamedTuple
from jobreaper.schedulers import inquiry, pbs
from jobreaper.schedulers.pbs import moms

QUEUED, STARTED, DELETED, ENDED = "Q", "S", "D", "E"

_DAYS = 90
_STAMP = r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d[.\d]*;"
# A job's account is written as it was typed, also with spaces and line breaks.
_BETWEEN = rf"\n(?={_STAMP})".encode()


class Conflict(Failure):
    """One of a job's entries may be a user's text."""


class Entry(NamedTuple):
    kind: str
    label: str
    text: str

    def fields(self) -> dict[str, str]:
        """Of an end, by qstat's names. The account follows the user, and may imitate any field."""
        pairs = dict(word.partition("=")[::2] for word in self.text.split())
        user = re.match(r"user=(\S*)", self.text)
        return {
            "Job_Id": self.label,
            "Job_Name": pairs.get("jobname", ""),
            "euser": user[1] if user else "",
            "queue": pairs.get("queue", ""),
            "exec_host": pairs.get("exec_host", ""),
            "start_time": pairs.get("start", ""),
            "comp_time": pairs.get("end", ""),
            "exit_status": pairs.get("Exit_status", ""),
            "job_state": "C",
        }


def of_last_run(scheduler: pbs.Pbs, name: str, deadline: float) -> dict[str, Entry]:
    """By kind. Ids come round again, so nothing before that run's start counts."""
    found: dict[str, Entry] = {}
    for entry in entries(scheduler, f";{name}.", deadline):
        if entry.label.partition(".")[0] == name:
            found.setdefault(entry.kind, entry)
            if entry.kind in (STARTED, QUEUED):
                break
    return found


def undisputed_end(scheduler: pbs.Pbs, name: str, deadline: float) -> Entry | None:
    """For those who kill on its word. Raises Conflict, and as `entries` does.

    A user's text can match an entry byte for byte, but cannot remove the server's own. So all
    files are read: she could also imitate the entry at which a search would stop.
    """
    of_job = (
        e for e in entries(scheduler, f";{name}.", deadline) if e.label.partition(".")[0] == name
    )
    runs = [entry for entry in of_job if entry.kind in (STARTED, ENDED)]
    claims = {
        (entry.label, entry.fields()["euser"], hosts)
        for entry in runs
        for hosts in [moms.hosts(each) for each in re.findall(r"\sexec_host=(\S*)", entry.text)]
        or [()]
    }
    if len(claims) > 1:
        raise Conflict(
            f"{scheduler.title}'s accounting entries of job {name} disagree on its owner or its "
            "nodes: it ran more than once, or a user's text imitates an entry"
        )
    # An imitated earlier start would take in older processes.
    latest = max(map(_start, runs), default=0)
    return next((e for e in runs if e.kind == ENDED and _start(e) == latest), None)


def _start(entry: Entry) -> int:
    return inquiry.number(entry.fields()["start_time"]) or 0


def entries(scheduler: pbs.Pbs, word: str, deadline: float) -> Iterator[Entry]:
    """Those that hold the word, latest first. Raises Failure or OSError if they cannot be read."""
    for path in _files(scheduler)[:_DAYS]:
        for text in inquiry.entries_from_end(path, word, deadline, _BETWEEN):
            if found := re.fullmatch(rf"(?s){_STAMP}(\w);([^;\n]*);(.*)", text):
                yield Entry(*found.groups())


def _files(scheduler: pbs.Pbs) -> list[str]:
    for home in scheduler.homes():
        folder = f"{home}/server_priv/accounting"
        with suppress(OSError):
            if days := sorted(filter(str.isdigit, os.listdir(folder)), reverse=True):
                return [f"{folder}/{day}" for day in days]
    raise Failure(
        f"{scheduler.title}'s accounting files are not on this host, or are only for root"
    )
