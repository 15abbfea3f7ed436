"""What a scheduler's own files say of a job's end, in the form that its record holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.model import Event
from jobreaper.spool import append

MAX_LINES = 100
MAX_LINE_LENGTH = 300

_PATIENCE = 2.0


def testimony(source: str, lines: Iterable[str], *, readable: bool = True, **fields: Any) -> Event:
    """Lines of a log or a trace; the last ones, if there are too many."""
    kept = [line[:MAX_LINE_LENGTH] for line in lines if line.strip()]
    omitted = max(0, len(kept) - MAX_LINES)
    return append.stamped(
        "testimony",
        source=source,
        readable=readable,
        lines=kept[omitted:],
        omitted=omitted,
        **fields,
    )


def guarded(examine: Callable[[], list[Event]]) -> list[Event]:
    """No fault or delay in finding out why a job ended may keep it from being reaped."""
    try:
        return children.within(_PATIENCE, examine)
    except OSError as error:
        return [append.stamped("fault", error=f"the cause of the end was not examined: {error}")]
