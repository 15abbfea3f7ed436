"""Root's calls from one compute node to another, paced so that they earn no penalty from sshd.

From OpenSSH 9.8 each refused login costs its address 5 s, and at 15 s owed sshd drops every
connection from there, those of running jobs too (PerSourcePenalties in sshd_config(5)). So after a
refusal a node is left alone until that debt has run out.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping

from jobreaper.cluster import calls
from jobreaper.light_typing import Any
from jobreaper.state import refused_logins

# ssh's last line after a login that sshd counts. PAM's refusal shows only as a closed connection.
_REFUSED = re.compile(
    r"Permission denied \(|Host key verification failed|^(Disconnected from|Connection closed by) "
)
_MAX_REPLY_BYTES = 64 << 10  # these replies hold a few numbers, and a job may have many nodes
_NOT_CALLED = "not called, as it refused root's ssh a moment ago"


def ask(requests: Mapping[str, Mapping[str, Any]], connect: float, work: float) -> calls.Answers:
    """As `calls.ask_over_ssh`. A node that must be left alone counts as not reached."""
    due = {node: each for node, each in requests.items() if refused_logins.take_turn(node)}
    answers = calls.Answers({}, {})
    if due:
        answers = calls.ask_over_ssh(due, connect, work, limit=_MAX_REPLY_BYTES)
    for node in requests:
        if node not in due:
            answers.unreached[node] = _NOT_CALLED
        elif _REFUSED.search(answers.unreached.get(node, "")):
            refused_logins.note(node)
        else:
            refused_logins.forget(node)
    return answers


def await_turn(nodes: Iterable[str]) -> None:
    """For a caller that wants a fresh answer, and holds up no job."""
    if left := max((refused_logins.seconds_left(node) for node in nodes), default=0):
        time.sleep(left)
