"""Notes the files that Python needed in order to start, for the hooks' bash to watch.

`list` names the interpreter, and then the others. The file named by a line's number, from 0, has
that one's time of change.
"""

from __future__ import annotations

import encodings
import os
import sys

from jobreaper import files, state
from jobreaper.kernel import memory

FOLDER = f"{state.USUAL_RUN_FOLDER}/python"  # while that is read-only, each hook makes a trial


def note() -> None:
    """In a trial of a hook's, whose real user is root."""
    os.setresuid(*[os.getuid()] * 3)
    # Folders stand for most modules, as to look at each file would take as long as a trial.
    modules = (os.__file__, encodings.__file__, *encodings.__path__, *sys.path)
    others = sorted({*modules, *memory.own_libraries(), f"{sys.prefix}/pyvenv.cfg"})
    needed = [sys.executable, *(p for p in others if os.path.exists(p) and os.path.getsize(p))]
    files.make_folders(FOLDER)
    for number, path in enumerate(needed):
        stamp = f"{FOLDER}/{number}"
        files.replace(stamp, b"")
        os.utime(stamp, ns=(0, os.stat(path).st_mtime_ns))
    files.replace(f"{FOLDER}/list", os.fsencode("".join(f"{path}\n" for path in needed)))
