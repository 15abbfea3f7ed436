"""What another node runs here over ssh, with the caller's rights: one JSON request, one reply.

The asking node may have another release, so requests and replies only ever gain fields.
"""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable

from jobreaper import config
from jobreaper.cluster import REPLY_PREFIX
from jobreaper.errors import Failure
from jobreaper.light_typing import Any

_LIFETIME = 12 * 3600  # above any policy's stages; the asker gives up long before

Message = dict[str, Any]


def main() -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # stages that have begun are run to their end
    signal.alarm(_LIFETIME)
    print(REPLY_PREFIX + json.dumps(answer(json.load(sys.stdin))))
    return 0


def answer(request: Message) -> Message:
    try:
        if request["verb"] not in _VERBS:
            raise Failure(f"this node's jobreaper is too old for {request['verb']!r}")
        return _VERBS[request["verb"]](request)
    except (Failure, OSError) as error:
        return {"error": str(error)}


def _end(request: Message) -> Message:
    from jobreaper.cluster import visit

    policy, fault = config.load_for_hook()
    return visit.end(request, policy, policy_fault=fault)


def _reap(request: Message) -> Message:
    from jobreaper.cluster import visit

    return visit.reap(request, config.load(request.get("policy")))


def _records(request: Message) -> Message:
    from jobreaper.spool import query

    complaints: list[str] = []
    records = query.each(request, config.load(request.get("policy")), complaints.append)
    whole = request.get("job") is not None
    found = [record.to_json() if whole else query.summary(record) for record in records]
    return {"records": found, "complaints": complaints}


def _why(request: Message) -> Message:
    from jobreaper.causes import inquiry

    return {"answer": inquiry.run(request, config.load(), lambda complaint: None)}


def _processes(request: Message) -> Message:
    from jobreaper.upkeep import listing

    return listing.run(request, config.load())


def _upkeep(request: Message) -> Message:
    from jobreaper.reboots import on_node

    if request["verb"] == "vitals":
        return on_node.vitals()
    return (on_node.reboot if request["verb"] == "reboot" else on_node.run_command)(request)


def _doctor(request: Message) -> Message:
    from jobreaper.checkup import node

    return node.examine(request)


def _survey(request: Message) -> Message:
    from jobreaper.schedulers import rollout

    return rollout.survey(request)


def _wire(request: Message) -> Message:
    from jobreaper.schedulers import rollout

    return rollout.wire_node(request)


_VERBS: dict[str, Callable[[Message], Message]] = {
    "end": _end,
    "reap": _reap,
    "records": _records,
    "processes": _processes,
    "why": _why,
    **dict.fromkeys(("vitals", "command", "reboot"), _upkeep),
    "doctor": _doctor,
    "survey": _survey,
    "wire": _wire,
}
