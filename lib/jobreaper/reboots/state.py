"""How far each node has come. It is saved before each step that changes a node or the scheduler."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from jobreaper import files
from jobreaper.errors import Failure
from jobreaper.schedulers import hook_files

PATH = f"{hook_files.STATE_FOLDER}/reboots.json"
FORMAT = 1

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
    boots: dict[str, tuple[str, float]] = field(
        default_factory=dict
    )  # boot id and time, as last seen
    stuck: list[str] = field(default_factory=list)
    polled: float = 0.0


def load() -> State:
    try:
        with open(PATH, "rb") as file:
            stored = json.load(file)
        if stored.pop("format") > FORMAT:
            raise Failure(f"{PATH} needs a later jobreaper")
        turns = {node: Turn(**turn) for node, turn in stored["turns"].items()}
        return State(**{**stored, "turns": turns})
    except FileNotFoundError:
        return State()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failure(
            f"{PATH} is damaged ({error}); nodes that it names may still be drained"
        ) from None


def save(state: State) -> None:
    files.make_folders(hook_files.STATE_FOLDER)
    files.replace(PATH, json.dumps({"format": FORMAT, **asdict(state)}).encode(), durable=True)
