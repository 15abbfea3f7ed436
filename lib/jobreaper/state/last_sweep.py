"""What a sweep did, and its notes for the next in sweep.json. To lose those repeats some work."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from jobreaper import files, state
from jobreaper.light_typing import NamedTuple
from jobreaper.state.formats import Kind

_PATH = f"{state.RUN_FOLDER}/sweep.json"
_SHAPE = {
    "boot_id": str,
    "trees": {str: [float, float, float]},
    "witness_heard": float,
    "swept": float,
    "asked": {str: float},
    "reported": [str],
}
_KIND = Kind(1, _SHAPE, "let `jobreaper sweep` write it afresh")


class Action(NamedTuple):
    job: str | None
    what: str
    undone: bool = False  # something is left for a person, or for a later sweep


@dataclass
class LastSweep:
    boot_id: str = ""  # the boot in which the older records were last closed
    trees: dict[str, list[float]] = field(default_factory=dict)  # by job: digest, count, uptime
    witness_heard: float = 0.0  # the uptime of the latest signal that a sweep has read
    swept: float = 0.0  # the uptime of the last sweep
    asked: dict[str, float] = field(default_factory=dict)  # jobs looked up lately, and when
    reported: list[str] = field(default_factory=list)  # processes that a rule has reported

    @classmethod
    def load(cls) -> LastSweep:
        """Raises Unreadable."""
        return _KIND.read(_PATH, lambda stored: cls(**{n: stored[n] for n in _SHAPE})) or cls()

    def save(self) -> None:
        files.replace(_PATH, _KIND.text(asdict(self)).encode())
