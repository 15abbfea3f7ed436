"""The totals behind the Prometheus counters. They outlast the records, and a reboot."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from jobreaper import files, state
from jobreaper.state.formats import Kind

_PATH = f"{state.FOLDER}/counters.json"
_SHAPE = {"since": float, "jobs": {str: int}, "reaped": int, "recent": {str: [bool, int]}}
_KIND = Kind(1, _SHAPE, "let `jobreaper sweep` count from 0 again")


@dataclass
class Counters:
    since: float  # all that records told before this time has been counted
    jobs: dict[str, int] = field(default_factory=dict)  # by cause
    reaped: int = 0
    # For each record written since then: whether its job is counted, and how many processes.
    recent: dict[str, tuple[bool, int]] = field(default_factory=dict)

    @classmethod
    def load(cls) -> Counters | None:
        """Raises Unreadable."""
        return _KIND.read(_PATH, lambda stored: cls(**{name: stored[name] for name in _SHAPE}))

    def save(self) -> None:
        files.make_folders(state.FOLDER)
        files.replace(_PATH, _KIND.text(asdict(self)).encode(), 0o600, durable=True)
