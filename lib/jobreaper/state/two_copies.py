"""What `install` notes is kept twice: under /etc, and where release ce4048b looks for it.

The first outlasts the loss of /var. With the second, that release still observes an observed queue
after a downgrade. It also writes only the second, so where they differ the later one counts.
"""

from __future__ import annotations

import os

from jobreaper import state


def paths(name: str) -> tuple[str, str]:
    return f"{state.WIRING_FOLDER}/{name}", f"{state.FOLDER}/{name}"


def in_force(name: str) -> str:
    lasting, under_var = paths(name)
    return lasting if _written(lasting) > _written(under_var) else under_var


def _written(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except (FileNotFoundError, NotADirectoryError):
        return -1
