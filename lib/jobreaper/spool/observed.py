"""What a record says that enforcing would have ended, in a form that can be sent to a node."""

from __future__ import annotations

from jobreaper.light_typing import Any
from jobreaper.model import OBSERVED, RULE
from jobreaper.spool.record import Record

_FIELDS = ("pid", "start", "ppid", "name", "command")


def summary(record: Record) -> dict[str, Any]:
    """With what the policy's entries have spared. A deleted job's own tree ends in any mode."""
    processes = [
        {name: each[name] for name in _FIELDS}
        for each in record.leftovers()
        if each["detached"] and RULE not in each["evidence"]
        if each["fate"] == OBSERVED or each.get("spare")
    ]
    accounts = (start.get("account") for start in record.of_kind("start"))
    account = str(next(filter(None, accounts), ""))
    return {**record.summary(), "account": account, "observed": processes}
