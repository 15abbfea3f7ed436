"""What a sweep did, and its notes for the next in sweep.json. To lose those repeats some work."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from jobreaper import state
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Event
from jobreaper.state.formats import Kind

_PATH = f"{state.RUN_FOLDER}/sweep.json"
_USE = {
    **dict.fromkeys(("job_ended", "new_from", "written"), float),
    "has_news": bool,
    "samples": [[int, int, int, float, int, float, (float, None)]],
    "programs": [
        {"name": str, "fate": str, "cpu_seconds": float, "byte_seconds": float, "devices": [str]}
    ],
}
_SHAPE = {
    "boot_id": str,
    "trees": {str: [float, float, float]},
    "witness_heard": float,
    "swept": float,
    "asked": {str: float},
    "reported": [str],
}
_LATER = {"uses?": {str: _USE}, "metrics_file?": str}
_KIND = Kind(1, {**_SHAPE, **_LATER}, "let `jobreaper sweep` write it afresh")


class Action(NamedTuple):
    job: str | None
    what: str
    undone: bool = False  # something is left for a person, or for a later sweep


class Sample(NamedTuple):
    """One reading of a stray."""

    pid: int
    start: int
    ppid: int
    uptime: float
    rss_bytes: int
    cpu_seconds: float
    children_cpu_seconds: float | None  # what is counted of theirs already; None if not known


@dataclass
class Use:
    """What the strays of one record have used since their job's end. The times are uptimes."""

    job_ended: float
    new_from: float  # of a process that has started since then, nothing is counted yet
    written: float  # when the record last got the totals
    has_news: bool = False  # since then
    samples: list[Sample] = field(default_factory=list)
    programs: list[Event] = field(default_factory=list)  # the totals, as a `use` event has them

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Use:
        use = cls(**{name: stored[name] for name in _USE})
        use.samples = [Sample(*each) for each in use.samples]
        return use


@dataclass
class LastSweep:
    boot_id: str = ""  # the boot in which the older records were last closed
    trees: dict[str, list[float]] = field(default_factory=dict)  # by job: digest, count, uptime
    witness_heard: float = 0.0  # the uptime of the latest signal that a sweep has read
    swept: float = 0.0  # the uptime of the last sweep
    asked: dict[str, float] = field(default_factory=dict)  # jobs looked up lately, and when
    reported: list[str] = field(default_factory=list)  # processes that a rule has reported
    uses: dict[str, Use] = field(default_factory=dict)  # by the record's path
    metrics_file: str = ""  # a broken policy cannot say where that is

    @classmethod
    def load(cls) -> LastSweep:
        """Raises Unreadable."""
        return _KIND.read(_PATH, cls._from_json) or cls()

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> LastSweep:
        uses = {path: Use.from_json(each) for path, each in stored.get("uses", {}).items()}
        fields = {name: stored[name] for name in _SHAPE}
        return cls(**fields, uses=uses, metrics_file=stored.get("metrics_file", ""))

    def save(self) -> None:
        state.write_in_run(_PATH, _KIND.text(asdict(self)).encode())
