"""A record as read back, and what it adds up to."""

from __future__ import annotations

import json

from jobreaper.errors import Failure
from jobreaper.kernel import proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import Event, ProcessId
from jobreaper.spool import append, omissions

RUNNING = "running"
ENDED = "ended"
STALE = "stale"  # never closed, and the job's supervisor is gone
FATES = omissions.FATES
MAX_LINES = 250_000
MAX_LINE_BYTES = 4 << 20  # a longer one counts as damaged

# What each event of the format must have.
NUMBER = (int, float)
_LARGEST = 1 << 63
_LAST_TIME = 1 << 36  # some two thousand years on, which the calendar can still print

_PROCESS = {"pid": int, "start": int, "ppid": int, "uid": int, "name": str, "command": str}
_FATES = {"ended": int, "stuck": int, "spared": int, "observed": int}
_OBJECT = {"kind": str, "name": str, "size": int, "tie": str, "removed": bool}
_USE = {"name": str, "fate": str, "cpu_seconds": NUMBER, "byte_seconds": NUMBER, "devices": [str]}
_EVENTS: dict[str, dict[str, Any]] = {
    "record": {"format": int, "job": append.JOB_FIELDS},
    "start": {
        "mode": str,
        "nodes": [str],
        "tracking": {"cgroup": str, "group": int, "tag": str, "ancestry": bool},
        "supervisors": [[int]],
        "tree": [_PROCESS],
        "forwarding": [{"on": str, "signal": str, "path": [str]}],
    },
    "snapshot": {"tree": [_PROCESS], "omitted": int},
    "received": {"signal": str, "sender": {"pid": int, "uid": int, "name": str}, "action": str},
    "terminate": {"by": str, "mode": str, "tree": [_PROCESS], "omitted": int},
    "before_kill": {"by": str, "mode": str},
    "signal": {"signal": str, "to": str, "count": int, "pids": [int], "sent": bool},
    "leftover": {
        **_PROCESS,
        "state": str,
        "cpu_seconds": NUMBER,
        "rss_bytes": int,
        "evidence": [str],
        "detached": bool,
        "fate": str,
        "reason": str,
        "signal": str,
        "seconds": NUMBER,
    },
    "reaped": {
        "fates": _FATES,
        "omitted": int,
        "unread": [int],
    },
    "use": {"programs": [_USE]},
    "owner": {"group": str},
    "nodes": {
        "reached": [{"node": str, "fates": _FATES}],
        "unreached": [{"node": str, "reason": str}],
    },
    "testimony": {"source": str, "readable": bool, "lines": [str]},
    "order": {"cause": str, "text": str, "advice": str},
    "answer": {
        **dict.fromkeys(("cause", "text", "advice", "evidence", "cancelled_by"), str),
        "exit_status": (int, type(None)),
    },
    "witnessed": {
        "signal": str,
        "sender": {"pid": int, "name": str},
        "from_job": bool,
        "target": {"pid": int, "name": str, "role": str},
    },
    "shared": {"objects": [_OBJECT]},
    "temporary": {"objects": [_OBJECT]},
    "mounts": {"mounts": [{"path": str, "type": str, "tie": str, "fate": str}]},
    "server": {
        **dict.fromkeys(("action", "name", "of"), str),
        "pid": int,
        "start": int,
        "to": [str],
        "connected": bool,
    },
    "other_job_killed": {"job": str},
    "cleared": {"processes": [[int]]},
    "grace": {"asked": str, "seconds": NUMBER, "reason": str},
    "unchecked": {"reason": str},
    "rule": {"reason": str},
    "enforced": {"reason": str},
    "fault": {"error": str},
    "end": {"how": str, "exit_status": (int, type(None))},
}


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
        statuses = (event.get("exit_status") for event in (end, *self.of_kind("answer")))
        return {
            "job": self._answered("label") or job["label"],
            "scheduler": job["scheduler"],
            "attempt": job["attempt"],
            "node": job["node"],
            "nodes": starts[0]["nodes"] if starts else [],
            "user": job["owner"],
            "uid": job["uid"],
            "name": job["name"] or self._answered("name"),
            "queue": job["queue"],
            "mode": "enforce" if self.of_kind("enforced") else modes[-1] if modes else None,
            "state": state,
            "how": end.get("how"),
            "exit_status": next((each for each in statuses if each is not None), None),
            "started": self.events[0]["time"],
            "ended": end.get("time"),
            "fates": self._fates(),
            "unreached": [
                each["node"] for event in self.of_kind("nodes")[-1:] for each in event["unreached"]
            ],
            "record": self.path,
        }

    def _answered(self, field: str) -> str:
        """Not every scheduler tells its hooks what a job's users call it."""
        told = (event.get(field) for event in reversed(self.of_kind("answer")))
        return next((each for each in told if each and isinstance(each, str)), "")

    def leftovers(self) -> list[Event]:
        """Each process once, with the last word on it. The owner's never replaces root's."""
        told = sorted(self.of_kind("leftover"), key=lambda event: not event.get("owners_word"))
        latest: dict[tuple[int, ...], Event] = {
            (event["pid"], event["start"]): event for event in told
        }
        for cleared in self.of_kind("cleared"):
            for stuck in filter(None, (latest.get(tuple(each)) for each in cleared["processes"])):
                seconds = round(stuck["seconds"] + cleared["uptime"] - stuck["uptime"], 3)
                freed = {"fate": "ended", "was_stuck": True, "seconds": seconds}
                latest[stuck["pid"], stuck["start"]] = {**stuck, **freed}
        return list(latest.values())

    def use_after_end(self) -> list[Event]:
        """By program and fate. Each `use` event holds the totals so far."""
        return [each for event in self.of_kind("use")[-1:] for each in event["programs"]]

    def mounts(self) -> list[Event]:
        """Each once, with the last word on it."""
        told = (each for event in self.of_kind("mounts") for each in event["mounts"])
        return list({each["path"]: each for each in told}.values())

    def objects(self, event_kind: str) -> list[Event]:
        """Those of `shared` or of `temporary`: each once, with the last word on it."""
        told = (each for event in self.of_kind(event_kind) for each in event["objects"])
        return list({(each["kind"], each["name"]): each for each in told}.values())

    def was_all_seen(self) -> bool:
        """False where the scheduler may have killed processes before any hook could look."""
        has_gap = self.of_kind("unchecked", "fault") or self.ended_before_stages()
        return not has_gap and self.summary()["how"] not in ("supervisor-lost", "unseen", STALE)

    def ended_before_stages(self) -> bool:
        asked_to_kill = any(event.get("means") == "KILL" for event in self.of_kind("received"))
        return bool(asked_to_kill and self.of_kind("end") and not self.of_kind("terminate"))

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

    def is_over(self) -> bool:
        """A job may be dead while its supervisor lives, which keeps the record's state running."""
        return self.state() != RUNNING or any("part" not in end for end in self.of_kind("end"))

    def _fates(self) -> dict[str, int]:
        """Counts, in which a process that two runs of the stages met stands once."""
        listed = [each["fate"] for each in self.leftovers()]
        counts = {fate: listed.count(fate) for fate in FATES}
        for each in omissions.once(self.events, omissions.by_counts):
            counts[each.fate] += each.number
        return counts


def _is_supervised(start: Event) -> bool:
    first = [ProcessId(*each) for each in start["supervisors"][:1] if len(each) == 2]
    return not first or proc.current(first[0]) is not None or proc.is_hidden(first[0].pid)


def parse(content: bytes, path: str) -> Record:
    """Keeps every whole line, whatever has happened to the others."""
    if content.count(b"\n") > MAX_LINES:
        raise Failure(f"{path}: longer than the limit of {MAX_LINES} lines")
    lines = [line for line in content.split(b"\n") if line.strip()]
    events = [event for event in map(_decode, lines) if is_event(event)]
    headers = [event for event in events if event["event"] == "record"]
    if not headers:
        raise Failure(f"{path}: not a record, or its first line is lost")
    if headers[0]["format"] > append.FORMAT:
        raise Failure(f"{path}: format {headers[0]['format']} needs a later jobreaper")
    body = [event for event in events if event["event"] != "record"]
    # Several processes append, not always in order. What follows a reboot comes last.
    body.sort(key=lambda event: (event.get("how") == STALE, event["uptime"]))
    _correct_tracking(body)
    return Record(path, headers[0]["job"], body or headers[:1], len(lines) - len(events))


def _correct_tracking(events: list[Event]) -> None:
    """A `start` is written during the move into the job's cgroup, which may yet fail."""
    shape = {"tracking": _EVENTS["start"]["tracking"]}
    for fault in (each for each in events if each["event"] == "fault" and fits(each, shape)):
        for event in events:
            if event["event"] == "start" and event.get("part") == fault.get("part"):
                event["tracking"] = fault["tracking"]


def _decode(line: bytes) -> Any:
    try:
        return json.loads(line) if len(line) <= MAX_LINE_BYTES else None
    except (ValueError, RecursionError):
        return None


def is_event(event: Any) -> bool:
    """Kinds and fields of a later release pass."""
    return (
        fits(event, {"event": str, "time": NUMBER, "uptime": NUMBER})
        and is_time(event["time"])
        and isinstance(event.get("part", ""), str)
        and fits(event, _EVENTS.get(event["event"], {}))
    )


def is_time(number: float) -> bool:
    return 0 <= number < _LAST_TIME


def fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            name in value and fits(value[name], inner) for name, inner in shape.items()
        )
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    return isinstance(value, shape) and (not isinstance(value, NUMBER) or abs(value) < _LARGEST)
