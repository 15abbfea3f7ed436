"""The servers that an ended job has handed to its owner's other jobs. One file for each such job.

Only root writes these. If one is lost, the servers are judged by their addresses and connections.
"""

from __future__ import annotations

from contextlib import suppress

from jobreaper import files, state
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Job, ProcessId
from jobreaper.state import HANDOVERS_FOLDER, formats
from jobreaper.state.formats import PROCESS_ID, Unreadable

_FOLDER = HANDOVERS_FOLDER
_SERVER = {
    "process": PROCESS_ID,
    "name": str,
    "is_known": bool,
    "takers": [{"job": {"scheduler": str, "id": str}, "spool": str, "is_connected": bool}],
    "members": [PROCESS_ID],
}
_KIND = formats.Kind(
    1,
    {"servers": [_SERVER], "stages_ended": int, "is_in_doubt": bool, "ending_until": int},
    "remove it",
)


class Taker(NamedTuple):
    """A job of the same owner's, to which a server may be handed."""

    job: Job
    spool: str = ""  # empty if no hook keeps a record of it
    is_connected: bool = False  # to that server, now or earlier

    @property
    def name(self) -> tuple[str, ...]:
        """The same for all its parts."""
        return self.job.identity[:3]


class Shared(NamedTuple):
    process: ProcessId
    name: str
    is_known: bool  # at its default address
    takers: tuple[Taker, ...]
    members: frozenset[ProcessId]  # the server, and what it runs for them


class Handover(NamedTuple):
    servers: tuple[Shared, ...] = ()
    stages_ended: int = 0  # ticks; all else of the job was gone by then, unless this is 0
    is_in_doubt: bool = False  # more was spared, as its sockets or her jobs could not be read
    ending_until: int = 0  # ticks; the deadline of a hook that is ending some of it now


def load(job: Job) -> Handover:
    with suppress(Unreadable, OSError):
        return _KIND.read(_path(job.uid, job.key), _from_json) or Handover()
    return Handover()


def save(job: Job, handover: Handover) -> None:
    if not (handover.servers or handover.is_in_doubt):
        remove(job.uid, job.key)
        return
    stored = {**handover._asdict(), "servers": list(map(_to_json, handover.servers))}
    files.make_folders(_FOLDER)
    state.write_in_run(_path(job.uid, job.key), _KIND.text(stored).encode())


def remove(uid: int, key: str) -> None:
    files.remove(_path(uid, key))


def job_keys(uid: int) -> list[str]:
    names = (name.partition("_") for name in files.names_in(_FOLDER))
    return [key for owner, _, key in names if owner == str(uid)]


def _path(uid: int, key: str) -> str:
    return f"{_FOLDER}/{uid}_{key}"


def _to_json(server: Shared) -> dict[str, Any]:
    takers = [{**each._asdict(), "job": each.job.to_json()} for each in server.takers]
    return {**server._asdict(), "takers": takers, "members": sorted(server.members)}


def _from_json(stored: dict[str, Any]) -> Handover:
    servers = (
        Shared(
            ProcessId(*server["process"]),
            server["name"],
            server["is_known"],
            tuple(
                Taker(Job.from_json(each["job"]), each["spool"], each["is_connected"])
                for each in server["takers"]
            ),
            frozenset(ProcessId(*each) for each in server["members"]),
        )
        for server in stored["servers"]
    )
    return Handover(
        tuple(servers), stored["stages_ended"], stored["is_in_doubt"], stored["ending_until"]
    )
