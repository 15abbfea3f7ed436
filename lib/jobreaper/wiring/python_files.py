"""Notes the files that Python needed in order to start, for the hooks' bash to watch.

`list` names the interpreter, and then the others. Each has a stamp with its time of change.
"""

from __future__ import annotations

import os
import re
import sys

from jobreaper import files, state
from jobreaper.kernel import memory

FOLDER = f"{state.RUN_FOLDER}/python"


def note() -> None:
    """In a trial of a hook's, whose real user is root."""
    os.setresuid(*[os.getuid()] * 3)
    modules = [
        getattr(module, kind, None) or ""
        for module in sys.modules.values()
        for kind in ("__file__", "__cached__")
    ]
    others = sorted({*modules, *memory.own_libraries(), *sys.path, f"{sys.prefix}/pyvenv.cfg"})
    needed = [sys.executable, *(p for p in others if os.path.exists(p) and os.path.getsize(p))]
    files.make_folders(FOLDER)
    for path in needed:
        stamp = f"{FOLDER}/{re.sub('[^A-Za-z0-9]', '_', path)}"
        files.replace(stamp, b"")
        os.utime(stamp, ns=(0, os.stat(path).st_mtime_ns))
    files.replace(f"{FOLDER}/list", os.fsencode("".join(f"{path}\n" for path in needed)))
