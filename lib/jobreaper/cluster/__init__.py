"""Calls to other nodes over ssh: one JSON request, one reply.

The two nodes may have different releases. So a request or a reply only ever gains fields, and its
reader passes over those that it does not know.
"""

from __future__ import annotations

from collections.abc import Callable

from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.light_typing import Any

REPLY_PREFIX = "jobreaper replies "  # a login script may print too

Message = dict[str, Any]
Answerer = Callable[[Message], Message]


# By node, what its name service did not tell. The command says so at its end.
not_looked_up: dict[str, str] = {}


def reply_to(request: Message, answer: Answerer) -> Message:
    try:
        reply = answer(request)
    except (Failure, OSError) as error:
        return {"error": str(error)}
    return {**reply, "not_looked_up": missed} if (missed := accounts.unanswered()) else reply
