"""What another node runs here over ssh, with the caller's rights: one request, one reply."""

from __future__ import annotations

import json
import signal
import sys
from contextlib import suppress
from functools import partial

from jobreaper.cluster import REPLY_PREFIX, Answerer, Message, reply_to
from jobreaper.errors import Failure

MAX_REQUEST_BYTES = 16 << 20
_LIFETIME = 12 * 3600  # above any policy's stages; the caller gives up long before


def main() -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # stages that have begun are run to their end
    signal.alarm(_LIFETIME)
    try:
        reply = reply_to(_request(), _answer)
    except Failure as failure:
        reply = {"error": str(failure)}
    print(REPLY_PREFIX + json.dumps(reply))
    return 0


def _request() -> Message:
    text = sys.stdin.read(MAX_REQUEST_BYTES + 1)
    if len(text) > MAX_REQUEST_BYTES:
        raise Failure(f"the request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB")
    with suppress(ValueError, RecursionError):
        if isinstance(request := json.loads(text), dict) and isinstance(request.get("verb"), str):
            return request
    raise Failure("the request is not understood: does a login script read its input?")


def _answer(request: Message) -> Message:
    verb = request["verb"]
    # These load none of the other commands: an end hook on the job's first node waits for `end`,
    # and `collect` and a health check's `ps` come every few minutes.
    if verb == "end":
        from jobreaper.lifecycle import on_request

        return on_request.answer(request)
    if verb == "collect":
        from jobreaper.collect import on_node

        return on_node.answer(request)
    if verb == "processes":
        from jobreaper.ps import listing

        return listing.answer(request)
    if not (answer := _verbs_of_commands().get(verb)):
        raise Failure(f"this node's jobreaper is too old for {verb!r}")
    return answer(request)


def _verbs_of_commands() -> dict[str, Answerer]:
    from jobreaper.cluster import records
    from jobreaper.doctor import node as doctor
    from jobreaper.install import rollout as install
    from jobreaper.lifecycle import unseen_end
    from jobreaper.reap import on_node as reap
    from jobreaper.reap import rogues
    from jobreaper.reboots import on_node as reboot
    from jobreaper.why import on_node as why

    return {
        "records": partial(records.answer, complete=unseen_end.added_to_each),
        "reap": reap.answer,
        rogues.VERB: rogues.answer,
        "why": why.answer,
        "doctor": doctor.examine,
        "survey": install.survey,
        "wire": install.wire_node,
        "vitals": reboot.vitals,
        "command": reboot.run_command,
        "reboot": reboot.reboot,
    }
