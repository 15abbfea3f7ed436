"""Find and read records: those of one job, or the newest that pass a query's filters."""

from __future__ import annotations

import heapq
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile, islice

from jobreaper import files
from jobreaper.config.policy import Policy
from jobreaper.errors import Failure, UsageError
from jobreaper.kernel import network, proc
from jobreaper.light_typing import Any
from jobreaper.model import Job, file_name
from jobreaper.spool import answers, append, diagnosis, leaks, record
from jobreaper.spool.record import Record

MAX_RECORD_BYTES = 32 << 20
MAX_LABEL = 255  # characters
_ADDED_LATER = ("use", "owner", "answer")  # the last two bear the time of the event before
_BATCH = 200  # records for one question to their scheduler

Complain = Callable[[str], None]
Complete = Callable[[Iterable[Record]], Iterator[Record]]  # adds what is not in their files yet


def split_label(label: str) -> tuple[str, str | None]:
    """The id and array task in `123`, `123.4`, `16[3]` or `16[3].server`; None is any task."""
    if len(label) > MAX_LABEL:
        raise UsageError(f"a job's id is longer than the limit of {MAX_LABEL} characters")
    match = re.fullmatch(
        r"([\w-]+|\d+\+\d+)(?:\.(\d+)|(?:\[(\d*)\])?(?:\.[\w.@-]+)?)", label.strip()
    )
    if not match:
        raise UsageError(f"{label!r} is not a job such as 123, 123_4, 123.4 or 16[3]")
    job_id, task = (
        re.sub(r"^0+(?=\d)", "", word or "") for word in (match[1], match[2] or match[3])
    )
    return job_id, task or None


def is_other_label(label: str) -> bool:
    """Such as `123_4` or `123+1`, for a task whose record goes by a number of its own."""
    return re.fullmatch(r"[0-9]{1,10}[_+][0-9]{1,10}", label.strip()) is not None


def _of_other_label(spools: Sequence[str], label: str, complain: Complain) -> list[Record]:
    """By an answer that `sweep` has kept. A task's own number is never below its array's."""
    least = int(re.split("[_+]", label)[0])
    names = {name for spool in spools for name in files.names_in(f"{spool}/jobs")}
    for number in sorted(int(name) for name in names if name.isdecimal() and int(name) >= least):
        records = of_job(spools, str(number), lambda complaint: None)
        if any(each.summary()["job"] == label for each in records):
            return of_job(spools, str(number), complain)
    return []


def of_job(spools: Iterable[str], label: str, complain: Complain) -> list[Record]:
    """Oldest first."""
    if is_other_label(label):
        return _of_other_label(list(spools), label.strip(), complain)
    job_id, task = split_label(label)
    paths = []
    for spool in spools:
        folder = append.job_folder(spool, job_id)
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
        # Grid Engine calls a job that is no array `ID.1` as well.
        tasks = [""] if task is None else [f"{file_name(task)}_", *["0_sge_"] * (task == "1")]
        paths += [f"{folder}/{name}" for name in names if name.startswith(tuple(tasks))]
    return sorted(read_all(paths, complain), key=started)


def was_tracked(spool: str, job: Job, since: float) -> bool:
    """Whether a hook here has seen the job since then. Its variables alone then tie no process.

    A call from its first node tracks nothing, and neither does `reap`.
    """
    records = of_job([spool], job.label, lambda complaint: None)
    return any(
        any(not e.get("part", "").startswith(("ssh", "reap")) for e in record.of_kind("start"))
        and record.events[-1]["time"] >= since
        and (record.job["scheduler"], record.job["uid"]) == (job.scheduler, job.uid)
        for record in records
    ) or bool(_waiting_since(spool, job, since))


def attempt_since(spool: str, job: Job, since: float) -> str | None:
    """The latest attempt of the job whose record was written to at or after that time."""
    folder, name = os.path.split(f"{spool}/{append.record_name(job._replace(attempt=''))}")
    prefix = name.removesuffix(append.SUFFIX)
    since = max(since, time.time() - proc.uptime())  # events of two boots could not be ordered
    records = list(os.scandir(folder)) if os.path.isdir(folder) else []
    names = [e.name for e in records if e.name.startswith(prefix) and e.stat().st_mtime >= since]
    names = [name for name in names if not _has_only_use_since(f"{folder}/{name}", since)]
    names = names or _waiting_since(spool, job, since)
    return max(names)[len(prefix) : -len(append.SUFFIX)] if names else None


def _waiting_since(spool: str, job: Job, since: float) -> list[str]:
    """The names of its records that a hook has written to, if the spool has yet to take that."""
    from jobreaper.spool import waiting  # which a listing has no use for

    folder, name = os.path.split(f"{spool}/{append.record_name(job._replace(attempt=''))}")
    prefix = name.removesuffix(append.SUFFIX)
    return [each for each in waiting.records_in(folder, since) if each.startswith(prefix)]


def _has_only_use_since(path: str, since: float) -> bool:
    """`sweep` adds up an attempt's strays also while the job's next attempt runs."""
    with suppress(OSError, Failure):
        if b'"use"' in files.read_plain(path, MAX_RECORD_BYTES):  # a hook parses no other record
            return all(e["event"] in _ADDED_LATER or e["time"] < since for e in read(path).events)
    return False


def newest(
    spools: Iterable[str],
    complain: Complain,
    since: float = 0.0,
    after: Mapping[str, str] | None = None,
) -> Iterator[Record]:
    """Newest first, read only as far as the caller goes. Without root: the caller's own.

    With `since`, those that were last written at or after that time. `after` has, by spool, the
    path of the last record that the caller has already.
    """

    def of_spool(spool: str) -> Iterator[Record]:
        paths = _indexed(spool)
        if after and spool in after:
            paths = islice(dropwhile(after[spool].__ne__, paths), 1, None)
        return read_all(_written_since(paths, since), complain)

    return heapq.merge(*map(of_spool, spools), key=started, reverse=True)


def last_begun(spool: str, count: int, since: float) -> Iterator[Record]:
    """Of so many newest records, those that were last written at or after that time."""
    paths = _written_since(islice(_indexed(spool), count), since)
    return read_all(paths, lambda complaint: None)


def _written_since(paths: Iterable[str], since: float) -> Iterator[str]:
    def is_recent(path: str) -> bool:
        with suppress(OSError):
            return not since or os.lstat(path).st_mtime >= since
        return False

    return filter(is_recent, paths)


def read(path: str) -> Record:
    try:
        content = files.read_whole(path, MAX_RECORD_BYTES >> 20, follow=False)
    except files.Refused as error:
        raise Failure(str(error)) from None
    if not content:
        raise Failure(f"{path}: empty; the spool may have been full")
    return record.parse(content, path)


def started(found: Record) -> float:
    return float(found.events[0]["time"])


def read_all(paths: Iterable[str], complain: Complain) -> Iterator[Record]:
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
    me, index = os.geteuid(), append.index_path(spool)
    entry_in = re.compile(rf"(\d+) (jobs/[\w%-][\w%.-]*/[\w%.-]+{append.SUFFIX})").fullmatch
    given: set[int] = set()  # a name's hash takes less than half its room
    for line in files.lines_backwards(index) if os.path.lexists(index) else ():
        entry = entry_in(os.fsdecode(line))
        if entry and hash(entry[2]) not in given and (me == 0 or entry[1] == str(me)):
            given.add(hash(entry[2]))
            yield f"{spool}/{entry[2]}"


def query(request: Mapping[str, Any], policy: Policy, complain: Complain) -> list[Record]:
    return list(each(request, policy, complain))


def each(
    request: Mapping[str, Any],
    policy: Policy,
    complain: Complain,
    complete: Complete = iter,
) -> Iterable[Record]:
    """The records of `job`, oldest first; with no job, the newest `count` that pass the filters."""
    places = spools(request.get("spool"), policy)
    if request.get("job") is not None:
        labels = (request["job"], *request.get("other_jobs", ()))
        return complete(record for label in labels for record in of_job(places, label, complain))
    recent = newest(places, complain, request.get("since") or 0.0, request.get("after"))
    return matching(recent, request, complete)


def matching(
    recent: Iterable[Record], request: Mapping[str, Any], complete: Complete = iter
) -> Iterator[Record]:
    """The first `count` that pass a request's filters, but for `since`."""
    wanted = complete(record for record in recent if _passes(record, request))
    explained = _with_answers(wanted, min(request.get("count") or _BATCH, _BATCH))
    if causes := request.get("causes"):
        explained = (record for record in explained if summary(record)["cause"] in causes)
    return islice(explained, request.get("count"))


def _with_answers(records: Iterator[Record], at_once: int) -> Iterator[Record]:
    questioner = answers.Questioner()
    while batch := list(islice(records, at_once)):
        yield from questioner.with_answers(batch)


def spools(chosen: str | Sequence[str] | None, policy: Policy) -> list[str]:
    """The node's spool, and for a user the one in her home too."""
    if chosen is None:
        return [policy.spool] if os.geteuid() == 0 else [policy.spool, append.home_spool()]
    folders: dict[str, str] = {}
    for folder in [chosen] if isinstance(chosen, str) else chosen:
        if not os.path.isdir(folder):
            raise UsageError(f"{folder}: no such folder")
        folders.setdefault(os.path.realpath(folder), folder)
    return list(folders.values())


def summary(record: Record) -> dict[str, Any]:
    """The fields of `list --json`. Only a job's first node knows the cause of its end."""
    is_known = record.is_of_first_node and record.is_over()
    found = diagnosis.diagnose(record) if is_known else None
    sender = found and found.sender and diagnosis.name_sender(found.sender).rpartition(" (")[0]
    return {**record.summary(), "cause": found and found.cause, "sender": sender or None}


def _passes(record: Record, request: Mapping[str, Any]) -> bool:
    if request.get("user") not in (None, record.job["owner"], str(record.job["uid"])):
        return False
    if request.get("on") and not network.is_among(record.job["node"], request["on"]):
        return False
    if "labels" in request and record.summary()["job"] not in request["labels"]:
        return False
    return not request.get("leftovers") or leaks.are_in(record)
