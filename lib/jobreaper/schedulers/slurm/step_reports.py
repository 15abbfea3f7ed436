"""What a job's TaskEpilogs have reported, as events for its record.

The owner can write these reports herself. So each event is built anew from known fields, within the
record's bounds, and marked as her word. Nothing here leads to a signal, a reboot or a cause.
"""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress

from jobreaper.kernel import proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.model import ENDED, OBSERVED, SPARED, Event
from jobreaper.schedulers.slurm import step_notes
from jobreaper.spool import entries, record, server_events

_LONGEST_TEXT = 400
_LONGEST_STEP = 20
_MOST_SIGNALS = 100
_MOST_EVIDENCE = 10
_MOST_SERVERS = 10
_MOST_DEVICES = 16
_MOST_PROCESSES = 1 << 22  # the kernel has no more pids
_FIELDS = {
    "signal": ("signal", "to", "count", "pids", "sent"),
    "server": ("action", "pid", "start", "name", "of", "to", "connected"),
    "leftover": (
        *("pid", "start", "ppid", "uid", "name", "command", "state", "cpu_seconds", "rss_bytes"),
        *("evidence", "detached", "fate", "reason", "signal", "seconds"),
    ),
}
_OPTIONAL_FIELDS = {"spare": str, "cpu_rate": record.NUMBER, "devices": [str]}
# One that is stuck is still there, and the Epilog sees that for itself.
_FATES = (ENDED, OBSERVED, SPARED)


class Reports(NamedTuple):
    events: list[Event]
    cut_by: list[str]  # the limits that have shortened a grace
    is_whole: bool  # every TaskEpilog that began has reported


def parse(content: bytes, earliest: float, latest: float) -> Reports:
    """Whatever they say of their time, the events lie between these two uptimes."""
    is_whole, unfinished = len(content) <= step_notes.MAX_BYTES, set()
    told: list[Event] = []
    cut_by, omitted = [], 0
    for line in content.split(b"\n"):
        verb, _, rest = line.partition(b" ")
        script, _, text = rest.partition(b" ")
        if verb == b"begun":
            unfinished.add(script)
        elif verb == b"done" and (report := _report(text)):
            unfinished.discard(script)
            cut_by.append(report["cut_by"])
            for event in filter(record.is_event, report["events"]):
                if event["event"] == "reaped":
                    omitted += max(0, event["omitted"])
                elif event["event"] in _FIELDS:
                    told.append(_rebuilt(event, report["step"], earliest, latest))
    signals = [each for each in told if each["event"] == "signal"][:_MOST_SIGNALS]
    leftovers = [each for each in told if each.get("fate") in _FATES]
    listed = leftovers[: entries.MAX_LEFTOVERS]
    lost = [each for each in told if each.get("action") == server_events.LOST][:_MOST_SERVERS]
    events = [*signals, *listed, *lost]
    if leftovers:
        fates = Counter(each["fate"] for each in leftovers)
        omitted = min(omitted, _MOST_PROCESSES)
        fates[leftovers[-1]["fate"]] += omitted
        total = {
            "fates": {fate: fates[fate] for fate in record.FATES},
            "omitted": omitted + len(leftovers) - len(listed),
            "unread": [],
        }
        events.append(_her_word("reaped", max(each["uptime"] for each in listed), total))
    return Reports(events, cut_by, is_whole and not unfinished)


def _report(text: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, TypeError, RecursionError):
        report = {"events": [], "cut_by": "", **json.loads(text)}
        if [type(report.get(name)) for name in ("step", "events", "cut_by")] == [str, list, str]:
            return report
    return None


def _rebuilt(event: Event, step: str, earliest: float, latest: float) -> Event:
    fields = {name: _bounded(event[name]) for name in _FIELDS[event["event"]]}
    for name, shape in _OPTIONAL_FIELDS.items():
        if record.fits(event.get(name), shape):
            fields[name] = _bounded(event[name])
    if "devices" in fields:
        fields["devices"] = fields["devices"][:_MOST_DEVICES]
    if "evidence" in fields:
        fields["evidence"] = fields["evidence"][:_MOST_EVIDENCE]
    uptime = min(max(earliest, event["uptime"]), latest)
    return _her_word(event["event"], uptime, {**fields, "step": step[:_LONGEST_STEP]})


def _her_word(kind: str, uptime: float, fields: dict[str, Any]) -> Event:
    moment = proc.moment_of(uptime * proc.TICKS_PER_SECOND)
    return {"event": kind, **moment, **fields, "owners_word": True}


def _bounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_bounded(each) for each in value[: entries.MAX_PIDS]]
    if isinstance(value, str):
        return value[:_LONGEST_TEXT]
    return value if isinstance(value, bool) else max(0, value)
