"""The fields that readers rely on. A record in a user's home may hold anything at all."""

from __future__ import annotations

from jobreaper.light_typing import Any

_NUMBER = (int, float)
_LARGEST = 1 << 63
_LAST_TIME = 1 << 36  # some two thousand years on, which the calendar can still print

JOB = {
    "scheduler": str,
    "id": str,
    "task": str,
    "attempt": str,
    "label": str,
    "uid": int,
    "owner": str,
    "name": str,
    "queue": str,
    "node": str,
    "boot_id": str,
}
_PROCESS = {"pid": int, "start": int, "ppid": int, "uid": int, "name": str, "command": str}
_FATES = {"ended": int, "stuck": int, "spared": int, "observed": int}
_EVENTS: dict[str, dict[str, Any]] = {
    "record": {"format": int, "job": JOB},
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
    "signal": {"signal": str, "to": str, "count": int, "pids": [int], "sent": bool},
    "leftover": {
        **_PROCESS,
        "state": str,
        "cpu_seconds": _NUMBER,
        "rss_bytes": int,
        "evidence": [str],
        "detached": bool,
        "fate": str,
        "reason": str,
        "signal": str,
        "seconds": _NUMBER,
    },
    "reaped": {
        "fates": _FATES,
        "omitted": int,
        "unread": [int],
    },
    "nodes": {
        "reached": [{"node": str, "fates": _FATES}],
        "unreached": [{"node": str, "reason": str}],
    },
    "testimony": {"source": str, "readable": bool, "lines": [str]},
    "order": {"cause": str, "text": str, "advice": str},
    "witnessed": {
        "signal": str,
        "sender": {"pid": int, "name": str},
        "from_job": bool,
        "target": {"pid": int, "name": str, "role": str},
    },
    "shared": {"objects": [{"kind": str, "name": str, "size": int, "tie": str, "removed": bool}]},
    "cleared": {"processes": [[int]]},
    "fault": {"error": str},
    "end": {"how": str, "exit_status": (int, type(None))},
}


def is_event(event: Any) -> bool:
    """Kinds and fields of a later release pass."""
    return (
        _fits(event, {"event": str, "time": _NUMBER, "uptime": _NUMBER})
        and 0 <= event["time"] < _LAST_TIME
        and isinstance(event.get("part", ""), str)
        and _fits(event, _EVENTS.get(event["event"], {}))
    )


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(
            name in value and _fits(value[name], inner) for name, inner in shape.items()
        )
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    return isinstance(value, shape) and (not isinstance(value, _NUMBER) or abs(value) < _LARGEST)
