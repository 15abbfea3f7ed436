"""A record as read back, and what it adds up to."""

from __future__ import annotations

import json

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Event, ProcessId
from jobreaper.spool import layout, shapes

RUNNING = "running"
ENDED = "ended"
STALE = "stale"  # never closed, and the job's supervisor is gone
FATES = ("ended", "stuck", "spared", "observed")


class Record(NamedTuple):
    path: str
    job: dict[str, Any]
    events: list[Event]
    damaged_lines: int = 0
    known_state: str = ""  # as the record's own node has told it

    def to_json(self) -> dict[str, Any]:
        return self._replace(known_state=self.state())._asdict()

    @classmethod
    def from_json(cls, sent: dict[str, Any]) -> Record:
        return cls(*(sent[field] for field in cls._fields))

    @property
    def is_of_first_node(self) -> bool:
        return any(
            "part" not in start and start.get("first_node", True) for start in self.of_kind("start")
        )

    @property
    def is_of_hooks(self) -> bool:
        """Not only of `reap`, which knows no more of the job than it was told."""
        return any(not start.get("part", "").startswith("reap") for start in self.of_kind("start"))

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event["event"] in kinds]

    def summary(self) -> dict[str, Any]:
        """The fields of `list --json`."""
        job, starts, ends = self.job, self.of_kind("start"), self.of_kind("end")
        state = self.state()
        # The job's own end says more than that of one of its tasks.
        end = min(reversed(ends), key=lambda event: "part" in event, default={})
        end = end if state == ENDED or end.get("how") == STALE else {}
        modes = [event["mode"] for event in self.of_kind("start", "terminate")]
        passes = self.of_kind("reaped")
        return {
            "job": job["label"],
            "scheduler": job["scheduler"],
            "attempt": job["attempt"],
            "node": job["node"],
            "nodes": starts[0]["nodes"] if starts else [],
            "user": job["owner"],
            "uid": job["uid"],
            "name": job["name"],
            "queue": job["queue"],
            "mode": modes[-1] if modes else None,
            "state": state,
            "how": end.get("how"),
            "exit_status": end.get("exit_status"),
            "started": self.events[0]["time"],
            "ended": end.get("time"),
            "fates": self._fates(passes),
            "unreached": [
                each["node"] for event in self.of_kind("nodes")[-1:] for each in event["unreached"]
            ],
            "record": self.path,
        }

    def leftovers(self) -> list[Event]:
        """Each process once, with the last word on it."""
        latest: dict[tuple[int, ...], Event] = {
            (event["pid"], event["start"]): event for event in self.of_kind("leftover")
        }
        for cleared in self.of_kind("cleared"):
            for stuck in filter(None, (latest.get(tuple(each)) for each in cleared["processes"])):
                seconds = round(stuck["seconds"] + cleared["uptime"] - stuck["uptime"], 3)
                freed = {"fate": "ended", "was_stuck": True, "seconds": seconds}
                latest[stuck["pid"], stuck["start"]] = {**stuck, **freed}
        return list(latest.values())

    def open_parts(self) -> list[str]:
        ended = {event.get("part", "") for event in self.of_kind("end")}
        return sorted({event.get("part", "") for event in self.of_kind("start")} - ended)

    def state(self) -> str:
        if self.known_state:
            return self.known_state
        ends = {event.get("part", ""): event for event in self.of_kind("end")}
        unfinished = [s for s in self.of_kind("start") if s.get("part", "") not in ends]
        if ends and not unfinished:
            return STALE if any(end["how"] == STALE for end in ends.values()) else ENDED
        if self.job["node"] != proc.node_name():
            return RUNNING  # only that node can tell
        if self.job["boot_id"] != proc.boot_id():
            return STALE
        return RUNNING if any(map(_is_supervised, unfinished)) else STALE

    def _fates(self, passes: list[Event]) -> dict[str, int]:
        """Counts, in which a process that two passes listed stands once."""
        counts = {fate: sum(event["fates"][fate] for event in passes) for fate in FATES}
        for events, step in ((self.of_kind("leftover"), -1), (self.leftovers(), 1)):
            for event in events:
                if event["fate"] in counts:
                    counts[event["fate"]] += step
        return counts


def _is_supervised(start: Event) -> bool:
    first = [ProcessId(*each) for each in start["supervisors"][:1] if len(each) == 2]
    return not first or proc.current(first[0]) is not None or proc.is_hidden(first[0].pid)


def parse(content: bytes, path: str) -> Record:
    """Keeps every whole line, whatever has happened to the others."""
    lines = [line for line in content.split(b"\n") if line.strip()]
    events = [event for event in map(_decode, lines) if shapes.is_event(event)]
    headers = [event for event in events if event["event"] == "record"]
    if not headers:
        raise Failure(f"{path}: not a record, or its first line is lost")
    if headers[0]["format"] > layout.FORMAT:
        raise Failure(f"{path}: format {headers[0]['format']} needs a later jobreaper")
    body = [event for event in events if event["event"] != "record"]
    # Several processes append, not always in order. What follows a reboot comes last.
    body.sort(key=lambda event: (event.get("how") == STALE, event["uptime"]))
    return Record(path, headers[0]["job"], body or headers[:1], len(lines) - len(events))


def _decode(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
