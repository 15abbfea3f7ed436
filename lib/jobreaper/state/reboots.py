"""How far each node has come with its reboot, and the orders to reboot that this node has taken.

reboots.json is saved before each step that changes a node or the scheduler. An order has no room
for a version: in format 1 it is an empty folder, named by the time at which the node's turn began.
"""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, field, fields

from jobreaper import files
from jobreaper.light_typing import Any
from jobreaper.state import FOLDER as STATE_FOLDER
from jobreaper.state import RUN_FOLDER, formats

PATH = f"{STATE_FOLDER}/reboots.json"
_ORDERS = f"{RUN_FOLDER}/reboots"

WAITING = "waiting"  # for its turn
DRAINING = "draining"
REBOOTING = "rebooting"
CHECKING = "checking"
RESUMING = "resuming"
FAILED = "failed"  # and stays out
HELD = "held"  # drained for a stuck process, and not to be rebooted


@dataclass
class Turn:
    reason: str
    phase: str
    since: float
    closed: list[str] = field(default_factory=list)  # what we have drained, or are about to
    confirmed: bool = False  # the scheduler has shown it drained
    note: str = ""  # the node's note as we left it
    boot_id: str = ""
    sent: bool = False  # the node has taken the order to reboot
    remark: str = ""
    missed_since: float = 0.0  # when the remark began to say that it cannot be found
    has_failed: bool = False  # before it was requested again


@dataclass
class State:
    scheduler: str = ""
    turns: dict[str, Turn] = field(default_factory=dict)
    last_turn: dict[str, float] = field(default_factory=dict)  # when each node's last one ended
    boots: dict[str, tuple[str, float]] = field(default_factory=dict)  # id and time, as last seen
    stuck: list[str] = field(default_factory=list)
    polled: float = 0.0


_PHASES = frozenset((WAITING, DRAINING, REBOOTING, CHECKING, RESUMING, FAILED, HELD))
_KIND = formats.Kind(
    1,
    {
        **formats.shape_of(State),
        "turns": {str: {**formats.shape_of(Turn), "phase": _PHASES}},
        "last_turn?": {str: float},
        "boots?": {str: [str, float]},
    },
    "remove it, and resume by hand the nodes that it names, which may still be drained",
)


def load() -> State:
    """Raises Unreadable."""
    return _KIND.read(PATH, _from_json) or State()


def save(state: State) -> None:
    files.make_folders(STATE_FOLDER)
    files.replace(PATH, _KIND.text(asdict(state)).encode(), durable=True)


def take_order(turn_began: float) -> bool:
    """False if this node has taken that order before."""
    files.make_folders(_ORDERS)
    try:
        os.mkdir(f"{_ORDERS}/{turn_began}")
    except FileExistsError:
        return False
    return True


def _from_json(stored: dict[str, Any]) -> State:
    turns = {node: Turn(**_known(Turn, turn)) for node, turn in stored["turns"].items()}
    return State(**{**_known(State, stored), "turns": turns})


def _known(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    return {each.name: stored[each.name] for each in fields(kind) if each.name in stored}
