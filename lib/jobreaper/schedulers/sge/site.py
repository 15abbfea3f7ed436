"""What `install` noted of this node's Grid Engine, which the hooks read."""

from __future__ import annotations

import json

from jobreaper.light_typing import Any, NamedTuple
from jobreaper.policy import OBSERVE
from jobreaper.schedulers import hook_files, notes
from jobreaper.schedulers.sge import NAME
from jobreaper.spool.live import Watch

NOTES = notes.path(NAME)


class Queue(NamedTuple):
    observe: bool
    former_method: str  # the one in force on this host before, or "NONE"
    had_override: bool  # whether it was set for this host, not inherited


class Notes(NamedTuple):
    queues: dict[str, Queue]
    shepherd_override: str | None = None  # the host's own shepherd_cmd before, if it had one
    had_host_configuration: bool = False

    def to_json(self) -> str:
        queues = {name: queue._asdict() for name, queue in self.queues.items()}
        return notes.as_text({**self._asdict(), "queues": queues})

    @classmethod
    def from_json(cls, text: str) -> Notes:
        return cls.from_fields(json.loads(text))

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Notes:
        queues = {
            name: Queue(*(queue[field] for field in Queue._fields))
            for name, queue in stored["queues"].items()
        }
        return cls(queues, stored["shepherd_override"], stored["had_host_configuration"])


def read() -> Notes | None:
    return Notes.from_fields(stored) if (stored := notes.read(NAME)) else None


def queue(name: str) -> Queue | None:
    return noted.queues.get(name) if (noted := read()) else None


def former_method(queue_name: str) -> str:
    noted = queue(queue_name)
    return (
        noted.former_method
        if noted and not hook_files.is_our_command(noted.former_method)
        else "NONE"
    )


def as_now(watch: Watch) -> Watch:
    """An `install --observe` holds at once, for running jobs too."""
    noted = queue(watch.job.queue)
    return watch._replace(mode=OBSERVE) if noted and noted.observe else watch
