"""Take Torque's nodes out of service, and put them back.

`pbsnodes` exits 0 when it is refused, so only the next survey tells whether a change was made.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.sight import Sight
from jobreaper.schedulers.torque import mom

NOTE = "jobreaper: drained for upkeep"

_WHOLE = frozenset(["node"])


def survey() -> dict[str, Sight]:
    root = commands.xml(_pbsnodes(), "-x", root="Data")
    suspended = _suspended()
    sights = {}
    for node in root.iter("Node"):
        name = node.findtext("name", "")
        jobs = set(re.findall(r"/([^,\s]+)", node.findtext("jobs", "")))
        closed = _WHOLE if "offline" in node.findtext("state", "").split(",") else frozenset()
        sights[name] = Sight(_WHOLE, closed, len(jobs) + suspended[name], node.findtext("note", ""))
    if not sights:
        raise Failure("pbsnodes lists no node")
    return sights


def drain(node: str, parts: Collection[str], sight: Sight) -> None:
    """An admin's note stays, and then only our own state marks the drain as ours."""
    commands.run(_pbsnodes(), "-o", *(() if sight.note else ("-N", NOTE)), node)


def resume(node: str, parts: Collection[str], sight: Sight) -> None:
    commands.run(_pbsnodes(), "-c", *(("-N", "") if sight.note == NOTE else ()), node)


def _pbsnodes() -> str:
    return commands.beside("pbsnodes", "pbsnodes")


def _suspended() -> Counter[str]:
    """A suspended job has given up its slots, but its processes are still there."""
    text = commands.run(commands.beside("pbsnodes", "qstat"), "-t", "-x")
    jobs = (job for job in text.split("<Job>") if "<job_state>S<" in job)
    places = (re.search("<exec_host>([^<]*)<", job) for job in jobs)
    return Counter(host for place in filter(None, places) for host in mom.hosts(place[1]))
