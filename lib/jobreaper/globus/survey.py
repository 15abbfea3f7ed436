"""Each job manager's jobs, and whether all of them have left the queue."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jobreaper.errors import Failure
from jobreaper.globus import manager, state
from jobreaper.globus.state import Request
from jobreaper.kernel import accounts, memory, parallel, proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Process, ProcessId
from jobreaper.schedulers.base import Queue

QUEUED = "queued"
GONE = "gone"
UNKNOWN = "unknown"

_QUIET = 1.5
_IN_ALL = 6.0
_LAST_LOOKS = 3
_MOST_DOUBT_LETTERS = 300


class Reading(NamedTuple):
    lrm: str = ""
    requests: tuple[Request, ...] = ()
    doubt: str = ""
    blocked: bool = False


class Manager(NamedTuple):
    reading: Reading
    jobs: tuple[tuple[str | None, str], ...]  # number, if it has one, and its state
    doubt: str

    @property
    def safe_to_end(self) -> bool:
        return not self.doubt and all(job_state == GONE for _, job_state in self.jobs)

    def to_json(self, *, stuck: bool) -> dict[str, Any]:
        return {
            "lrm": self.reading.lrm or None,
            "jobs": [{"id": number, "state": job_state} for number, job_state in self.jobs],
            "safe_to_end": self.safe_to_end,
            "hung": stuck or self.reading.blocked,
            "doubt": self.doubt,
        }


class Survey:
    """`processes` are those that may be managers; `patience` is for each scheduler's answer."""

    def __init__(self, processes: Sequence[Process], patience: float) -> None:
        self._names = accounts.names_of({process.uid for process in processes})
        # The files first: every job that they name was then submitted before the question.
        readings = self._read(processes)
        asked = {r.lrm for r in readings.values() if any(each.jobs for each in r.requests)}
        self._queues, self._faults = _ask(asked & state.SCHEDULERS.keys(), patience)
        self.doubts = [f"the {lrm} queue could not be read: {e}" for lrm, e in self._faults.items()]
        self.managers = {process.id: self._judge(each) for process, each in readings.items()}
        self.finished = {identity for identity, each in self.managers.items() if each.safe_to_end}

    def still_finished(self, processes: Sequence[Process]) -> set[ProcessId]:
        """Those that have taken on nothing since. Ask at the last moment before a signal."""
        for _ in range(_LAST_LOOKS):
            readings = self._read(processes)
            processes = [
                process
                for process, now in readings.items()
                if not now.doubt
                and set(now.requests) <= set(self.managers[process.id].reading.requests)
            ]
            # While we waited for one that blocked, the others' readings grew old.
            if not any(each.blocked for each in readings.values()):
                return {process.id for process in processes}
        return set()

    def _read(self, processes: Sequence[Process]) -> dict[Process, Reading]:
        reader = state.Reader()

        def read(process: Process) -> tuple[str, list[tuple[Any, ...]], str] | None:
            lrm = ""
            try:
                if not manager.is_manager(arguments := memory.arguments(process.pid)):
                    return None
                paths = memory.open_paths(process.pid)
                parallel.read_as(process.uid, memory.group(process.pid))
                service = manager.service(arguments, paths, self._names[process.uid])
                lrm = service.lrm
                requests = reader.requests(service, process.uid)
            except (Failure, OSError, ValueError) as error:
                return lrm, [], str(error)[:_MOST_DOUBT_LETTERS]
            return lrm, list(map(tuple, requests)), "" if requests else "it has no state file"

        answers = parallel.each(
            processes, read, quiet=_QUIET, in_all=_IN_ALL, progress=lambda: reader.files_read
        )
        parents = {process.pid for process in processes if answers.get(process, True)}
        readings = {}
        for process in processes:
            if process not in answers:
                doubt = "its command line or its files did not answer"
                readings[process] = Reading(doubt=doubt, blocked=True)
            elif answer := answers[process]:
                lrm, requests, doubt = answer
                if process.ppid in parents:  # just forked, it may still have its parent's lock open
                    requests, doubt = [], f"it is a child of manager {process.ppid}"
                readings[process] = Reading(lrm, tuple(Request(*each) for each in requests), doubt)
        return readings

    def _judge(self, reading: Reading) -> Manager:
        jobs: list[tuple[str | None, str]] = []
        for request in reading.requests:
            jobs += [
                (n, request.busy or self._state_of(reading.lrm, n, request.server))
                for n in request.jobs
            ]
            if request.busy and not request.jobs:
                jobs.append((None, request.busy))
        doubt = reading.doubt
        if any(job_state == UNKNOWN for _, job_state in jobs):
            doubt = f"the {reading.lrm} queue " + (
                "that answered is another server's"
                if reading.lrm in self._queues
                else "was not read"
            )
        return Manager(reading, tuple(sorted(jobs, key=lambda job: job[1] == GONE)), doubt)

    def _state_of(self, lrm: str, number: str, server: str) -> str:
        if lrm == state.FORK:  # a pid that is used again only keeps a manager alive
            process = proc.basics(int(number))
            return QUEUED if (process and process.alive) or proc.is_hidden(int(number)) else GONE
        queue = self._queues.get(lrm)
        if queue is None or (server and server not in queue.servers):
            return UNKNOWN
        return QUEUED if number in queue.numbers else GONE


def _ask(lrms: Collection[str], patience: float) -> tuple[dict[str, Queue], dict[str, str]]:
    """The queues that answered, and why the others did not. All are asked at once."""
    servers = {lrm: state.SCHEDULERS[lrm].server() for lrm in sorted(lrms)}

    def ask(lrm: str) -> tuple[Any, ...] | str:
        try:
            return tuple(servers[lrm].queued_jobs(patience))
        except (Failure, OSError) as error:
            return str(error)

    answers = parallel.each(list(servers), ask, quiet=patience + 1, in_all=patience + 2)
    queues = {lrm: Queue(*each) for lrm, each in answers.items() if isinstance(each, tuple)}
    faults = {lrm: str(answers.get(lrm, "no answer")) for lrm in servers if lrm not in queues}
    return queues, faults
