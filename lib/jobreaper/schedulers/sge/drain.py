"""Take Grid Engine's hosts out of service, and put them back."""

from __future__ import annotations

from collections.abc import Collection

from jobreaper.errors import Failure
from jobreaper.schedulers import commands
from jobreaper.schedulers.sight import Sight

NOTE = ""  # Grid Engine keeps no word of who disabled a queue, or why


def survey() -> dict[str, Sight]:
    """Of all hosts: asked for one by a wrong name, qhost shows no jobs and exits 0."""
    root = commands.xml(commands.beside("qconf", "qhost"), "-q", "-j", "-xml", root="qhost")
    sights = {}
    for host in (each for each in root.iter("host") if each.get("name") != "global"):
        states = {
            queue.get("name", ""): queue.findtext("queuevalue[@name='state_string']", "")
            for queue in host.iter("queue")
        }
        closed = frozenset(queue for queue, state in states.items() if "d" in state)
        jobs = {job.get("name") for job in host.iter("job")}
        sights[host.get("name", "")] = Sight(frozenset(states), closed, len(jobs))
    if not sights:
        raise Failure("qhost lists no host")
    return sights


def drain(node: str, queues: Collection[str], sight: Sight) -> None:
    _modify("-d", node, queues)


def resume(node: str, queues: Collection[str], sight: Sight) -> None:
    _modify("-e", node, queues)


def _modify(flag: str, node: str, queues: Collection[str]) -> None:
    commands.run(
        commands.beside("qconf", "qmod"), flag, ",".join(f"{q}@{node}" for q in sorted(queues))
    )
