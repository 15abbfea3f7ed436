"""Take Slurm's nodes out of service, and put them back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from jobreaper.errors import Failure
from jobreaper.schedulers.sight import Sight
from jobreaper.schedulers.slurm import controller

NOTE = "jobreaper: drained for upkeep"
_WHOLE = frozenset(["node"])


def survey() -> dict[str, Sight]:
    """Nodes first: one that was drained by then has got no job since."""
    text = controller.ask(
        "sinfo", "--all", "--local", "-hN", "-O", "NodeList:|,StateComplete:|,Reason:"
    )
    jobs = Counter(name for nodes in controller.on_nodes().values() for name in nodes)
    sights = {}
    for name, state, reason in (line.split("|", 2) for line in text.splitlines() if "|" in line):
        flags = set(state.lower().split("+"))
        # A node that is down takes no job either, and `resume` would bring it back.
        is_closed = not flags.isdisjoint(("drain", "down", "fail"))
        busy = jobs[name] or int("completing" in flags)
        note = "" if reason == "none" else reason
        sights[name] = Sight(_WHOLE, _WHOLE if is_closed else frozenset(), busy, note)
    if not sights:
        raise Failure("sinfo lists no node")
    return sights


def drain(node: str, parts: Collection[str], sight: Sight) -> None:
    reason = sight.note or NOTE
    controller.ask("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")


def resume(node: str, parts: Collection[str], sight: Sight) -> None:
    controller.ask("scontrol", "update", f"NodeName={node}", "State=RESUME")
