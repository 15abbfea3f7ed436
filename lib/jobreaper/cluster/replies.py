"""What the reply to each verb must hold, in every release. `state/formats.py` explains shapes."""

from __future__ import annotations

from collections.abc import Mapping

from jobreaper.cluster import Message
from jobreaper.light_typing import Any
from jobreaper.spool import append, record
from jobreaper.state import formats

_TEXT = (str, None)
_FATES = dict.fromkeys(record.FATES, int)
_USE = {"pid": int, "uid": int, "name": str, "command": str, "cpu_seconds": float, "rss_bytes": int}
_LEFTOVER = {
    **_USE,
    **dict.fromkeys(("fate", "reason", "signal", "state"), str),
    "evidence": [str],
    "seconds": float,
}
_MANAGER = {
    "lrm": _TEXT,
    "jobs": [{"id": _TEXT, "state": str}],
    "safe_to_end": object,
    "hung": object,
    "doubt": _TEXT,
}
_PROCESS = {
    **_USE,
    **dict.fromkeys(("user", "verdict", "remark", "state", "waits_on", "node"), str),
    **dict.fromkeys(("evidence", "devices", "unread"), [str]),  # noqa: RUF024
    **dict.fromkeys(("job", "rule"), _TEXT),
    "ppid": int,
    "start": int,
    "age": float,
    "stuck": bool,
    "ports": [int],
    **dict.fromkeys(("service?", "spare?"), _TEXT),
    "spared_for?": (float, None),
    "container?": ({"engine": str, "id": _TEXT, "name": _TEXT}, None),
    "manager?": (_MANAGER, None),
}
_SUMMARY = {
    **dict.fromkeys(("job", "scheduler", "node", "user", "name", "queue", "state", "record"), str),
    "uid": int,
    "started": float,
    "ended": (float, None),
    "exit_status": (int, None),
    "fates": _FATES,
    "unreached": [str],
}
_EXPLAINED = {**_SUMMARY, "cause": _TEXT, "sender": _TEXT}
_OBSERVED = {
    **_SUMMARY,
    "account?": str,
    "observed?": [{"pid": int, "start": int, "ppid": int, "name": str, "command": str}],
}
_RECORD = {
    "path": str,
    "job": append.JOB_FIELDS,
    "events": list,
    "damaged_lines": int,
    "known_state": str,
}
_ROGUE = {**_LEFTOVER, "job": str, "owner": str, "owner_uid": int}
_EXPLANATION = {
    **dict.fromkeys(("job", "attempt", "node", "cause", "sentence"), str),
    **dict.fromkeys(("evidence", "ruled_out", "next_steps"), [str]),  # noqa: RUF024
}
_SHAPES: dict[str, Any] = {
    "end": {"fates": _FATES},
    "records": {"records": list, "complaints": [str], "more?": {str: str}},
    "processes": {"processes": [_PROCESS], "unknown": int, "spared?": int, "doubts": [str]},
    "reap": {"fates": _FATES, "leftovers": [_LEFTOVER], "untied": [{**_USE, "age": float}]},
    "reap --rogue": {"fates": _FATES, "leftovers": [_ROGUE], "doubts": [str]},
    "why": {"answer": (_EXPLANATION, None)},
    "doctor": {
        "version": str,
        "wired": {str: {str: str}},
        "evidence": dict,
        "findings": [{"check": str, "problem": str, "mend": str, "is_fault": bool}],
        "states": {str: ({"node": str, "modes": {str: str}}, None)},
    },
    "survey": {"node": str},
    "wire": {"done": [str], "advice": [str]},
    "vitals": {"boot_id": str, "uptime": float, "stuck": int},
}


def checked(request: Mapping[str, Any], reply: Message) -> Message:
    """The reply, or an error in its place. `collect` checks its own pages."""
    if "error" in reply:
        return reply
    try:
        formats.check(reply, {"not_looked_up?": str, **_SHAPES.get(request.get("verb", ""), {})})
        for each in reply["records"] if request.get("verb") == "records" else ():
            if request.get("job") is None:
                _check_summary(each, _OBSERVED if request.get("would_end") else _EXPLAINED)
            else:
                _check_record(each)
    except ValueError as error:
        return {"error": f"its reply is not understood: {error}"}
    return reply


def _check_summary(summary: Any, shape: Any) -> None:
    formats.check(summary, shape, "a record")
    if not record.is_time(summary["started"]):
        raise ValueError("started is not what it should be")


def _check_record(sent: Any) -> None:
    formats.check(sent, _RECORD, "a record")
    if not sent["events"] or not all(map(record.is_event, sent["events"])):
        raise ValueError("a record's events are not what they should be")
