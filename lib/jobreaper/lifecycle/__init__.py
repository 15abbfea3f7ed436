"""A job's start, termination and end: what the hooks of every scheduler and the commands call.

The library imports the modules in this folder. The names here are for a site's own scripts, and
load only when they are used, as every start hook runs this file.
"""

from jobreaper.light_typing import TYPE_CHECKING

PUBLIC = (
    *("new_attempt", "enclose", "watch_for", "start", "terminate", "end"),
    *("deadline", "note_fault", "Ending", "EXITED", "TERMINATED", "SUPERVISOR_LOST", "STALE"),
)

if not TYPE_CHECKING:  # or mypy would accept any name in this package

    def __getattr__(name: str) -> object:
        if name not in PUBLIC:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jobreaper.earlier_release import look_up

        return look_up(__name__, name)
