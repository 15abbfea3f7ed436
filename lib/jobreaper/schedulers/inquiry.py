"""What the adapters' `Accounting` parts share."""

from __future__ import annotations

import os
import pwd
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from jobreaper import units
from jobreaper.errors import Failure
from jobreaper.light_typing import TypeVar
from jobreaper.schedulers.base import Accounted, Answer
from jobreaper.schedulers.commands import NoAnswer, NotInstalled
from jobreaper.spool import causes

Found = TypeVar("Found")

SHELLS_SIGNAL = 128  # a shell adds this to the signal that ended its command
_LAST_SIGNAL = 64
_CRASHES = ("SEGV", "BUS", "ILL", "FPE", "ABRT", "SYS", "TRAP")
_BLOCK_BYTES = 1 << 20


class Inquiry:
    """Asks a scheduler's sources under one deadline, and remembers which gave no answer."""

    def __init__(self, patience: float) -> None:
        self._deadline = time.monotonic() + patience
        self.doubts: list[str] = []

    def ask(self, source: Callable[[float], Iterable[Found]], share: float = 1.0) -> list[Found]:
        """The source gets that share of the seconds that are left."""
        try:
            return list(source(round(max(self._deadline - time.monotonic(), 0) * share, 1)))
        except NotInstalled:
            raise
        except (Failure, OSError) as error:
            self.doubts.append(str(error))
            return []

    def latest(self, jobs: Iterable[Accounted]) -> Accounted | None:
        """None only if every source has answered."""
        job = max(jobs, key=lambda job: job.ended, default=None)
        if not job and self.doubts:
            raise Failure("; ".join(self.doubts))
        return job._replace(doubt="; ".join(self.doubts)) if job else None


def failures(jobs: Iterable[Accounted], uid: int, since: float) -> Iterator[Accounted]:
    """A job that was deleted while it waited has not failed."""
    for job in jobs:
        cause, status = job.answer.cause, job.answer.exit_status
        is_clean = cause in (causes.EXIT, causes.UNKNOWN) and status == 0
        was_withdrawn = cause == causes.DELETED and not job.nodes
        if job.uid == uid and job.ended >= since and not (is_clean or was_withdrawn):
            yield job


def of_exit(status: int, evidence: str) -> Answer:
    """For a job that the scheduler did not end."""
    if not SHELLS_SIGNAL < status <= SHELLS_SIGNAL + _LAST_SIGNAL:
        text = f"It exited with status {status}."
        return Answer(causes.EXIT, text, evidence=evidence, exit_status=status)
    name = units.describe_signal(status - SHELLS_SIGNAL)
    text = f"It ended with status {status}: by `exit {status}`, or as a command died of {name}."
    return Answer(causes.UNKNOWN, text, "Read the job's output.", evidence, exit_status=status)


def of_signal(number: int, senders: str, evidence: str, status: int | None) -> Answer:
    """Only a crash is sure to be no deletion, limit or OOM kill."""
    name = units.describe_signal(number)
    if name in _CRASHES:
        return Answer(causes.SIGNAL, f"It died of {name}.", evidence=evidence, exit_status=status)
    text = f"It died of {name}. The accounting does not tell whether that was {senders}."
    return Answer(causes.UNKNOWN, text, evidence=evidence, exit_status=status)


def number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,10}", text) else None


def uid_of(name: str) -> int:
    """-1 for an account that is gone. May block."""
    with suppress(KeyError, ValueError):
        return pwd.getpwnam(name).pw_uid
    return -1


def name_of(uid: int) -> str:
    """May block."""
    with suppress(KeyError, OverflowError):
        return pwd.getpwuid(uid).pw_name
    return f"uid {uid}"


def entries_from_end(
    path: str, word: str, deadline: float, between: bytes = b"\n"
) -> Iterator[str]:
    """The entries of a file of any size that hold the word, latest first.

    `between` is a pattern for what parts two entries. An entry that is being written is left out.
    """
    wanted, separator = os.fsencode(word), re.compile(between)
    with open(path, "rb") as file:
        size = position = file.seek(0, os.SEEK_END)
        rest = b""
        while position:
            if time.monotonic() > deadline:
                raise NoAnswer(f"{path} is too large to be searched in time")
            end, position = position, max(position - _BLOCK_BYTES, 0)
            file.seek(position)
            text = file.read(end - position) + rest[:_BLOCK_BYTES]
            if end == size:
                text = text.rpartition(b"\n")[0]
            if position:  # the first entry begins in the block before
                rest, *whole = separator.split(text, maxsplit=1)
                text = b"".join(whole)
            if wanted in text:
                entries = reversed(separator.split(text))
                yield from (os.fsdecode(entry) for entry in entries if wanted in entry)
