"""Find records: those of one job, or the newest."""

from __future__ import annotations

import heapq
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from jobreaper import files
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import proc
from jobreaper.model import Job, file_name
from jobreaper.spool import layout, record
from jobreaper.spool.record import Record

MAX_RECORD_BYTES = 32 << 20
_MAX_INDEX_BYTES = 256 << 20
_FIRST_INDEX_BYTES = 16 << 10

Complain = Callable[[str], None]


def split_label(label: str) -> tuple[str, str | None]:
    """The id and array task in `123`, `123.4`, `16[3]` or `16[3].server`; None is any task."""
    match = re.fullmatch(r"([\w-]+)(?:\.(\d+)|(?:\[(\d*)\])?(?:\.[\w.@-]+)?)", label.strip())
    if not match:
        raise UsageError(f"{label!r} is not a job such as 123, 123.4 or 16[3]")
    job_id, task = (
        re.sub(r"^0+(?=\d)", "", word or "") for word in (match[1], match[2] or match[3])
    )
    return job_id, task or None


def of_job(spools: Iterable[str], label: str, complain: Complain) -> list[Record]:
    """Oldest first."""
    job_id, task = split_label(label)
    paths = []
    for spool in spools:
        folder = layout.job_folder(spool, job_id)
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
        # Grid Engine calls a job that is no array `ID.1` as well.
        tasks = [""] if task is None else [f"{file_name(task)}_", *["0_sge_"] * (task == "1")]
        paths += [f"{folder}/{name}" for name in names if name.startswith(tuple(tasks))]
    return sorted(_read_all(paths, complain), key=_started)


def attempt_since(spool: str, job: Job, since: float) -> str | None:
    """The latest attempt of the job whose record was written to at or after that time."""
    folder, name = os.path.split(f"{spool}/{layout.record_name(job._replace(attempt=''))}")
    prefix = name.removesuffix(layout.SUFFIX)
    since = max(since, time.time() - proc.uptime())  # events of two boots could not be ordered
    records = list(os.scandir(folder)) if os.path.isdir(folder) else []
    names = [e.name for e in records if e.name.startswith(prefix) and e.stat().st_mtime >= since]
    return max(names)[len(prefix) : -len(layout.SUFFIX)] if names else None


def newest(spools: Iterable[str], complain: Complain, since: float = 0.0) -> Iterator[Record]:
    """Newest first, read only as far as the caller goes. Without root: the caller's own.

    With `since`, those that were last written at or after that time.
    """

    def is_recent(path: str) -> bool:
        with suppress(OSError):
            return not since or os.lstat(path).st_mtime >= since
        return False

    each = (_read_all(filter(is_recent, _indexed(spool)), complain) for spool in spools)
    return heapq.merge(*each, key=_started, reverse=True)


def read(path: str) -> Record:
    content = files.read_plain(path, MAX_RECORD_BYTES + 1)
    if not content:
        raise Failure(f"{path}: empty; the spool may have been full")
    if len(content) > MAX_RECORD_BYTES:
        raise Failure(f"{path}: larger than the limit of {MAX_RECORD_BYTES >> 20} MiB")
    return record.parse(content, path)


def _started(found: Record) -> float:
    return float(found.events[0]["time"])


def _read_all(paths: Iterable[str], complain: Complain) -> Iterator[Record]:
    for path in paths:
        try:
            yield read(path)
        except FileNotFoundError:
            continue  # expired
        except PermissionError:
            complain(f"{path}: only root and the job's owner may read this record")
        except (OSError, Failure) as error:
            complain(str(error))


def _indexed(spool: str) -> Iterator[str]:
    me = os.geteuid()
    given: set[str] = set()
    for line in _lines_backwards(layout.index_path(spool)):
        entry = re.fullmatch(rf"(\d+) (jobs/[\w%-][\w%.-]*/[\w%.-]+{layout.SUFFIX})", line)
        if entry and entry[2] not in given and (me == 0 or entry[1] == str(me)):
            given.add(entry[2])
            yield f"{spool}/{entry[2]}"


def _lines_backwards(path: str) -> Iterator[str]:
    """From ever longer tails of the file, so lines come more than once."""
    limit = _FIRST_INDEX_BYTES
    while os.path.lexists(path) and limit <= _MAX_INDEX_BYTES:
        tail = files.read_plain(path, limit, tail=True)
        is_whole = len(tail) < limit
        yield from reversed(os.fsdecode(tail).split("\n")[0 if is_whole else 1 :])
        if is_whole:
            return
        limit *= 4
