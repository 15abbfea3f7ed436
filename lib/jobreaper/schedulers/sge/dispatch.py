"""How the wrapper starts its helpers. Each runs the release that is installed by then."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from jobreaper.kernel import children, memory, proc

_HELPER = (
    "import gc, os; gc.disable(); "
    "from jobreaper.schedulers.sge.helper import main; os._exit(main())"
)


class Helpers:
    """Each method gives the helper's pid."""

    def __init__(self, key: str) -> None:
        self._key = key
        stamps = _stamps_of_loaded_code()
        began = proc.moment_of(proc.identify(os.getpid()).start)["time"]
        # A file that is younger than the wrapper may not be the one that it loaded.
        self._loaded = stamps if all(changed < began for _, changed in stamps) else []

    def spawn(self, verb: str, *arguments: str, stdin: int = 0) -> int:
        actions = [(os.POSIX_SPAWN_DUP2, stdin, 0)] if stdin else []
        command = self._command(verb, *arguments)
        return os.posix_spawn(sys.executable, command, {}, file_actions=actions, setsigmask=())

    def fork(self, verb: str, *arguments: str) -> int:
        """Saves an interpreter's start, unless code that the wrapper holds has been replaced."""

        def run() -> None:
            children.isolate(keep=(0, 1, 2), lifetime=0)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            memory.retitle(f"sge.helper {verb} {self._key}")
            os.environ.clear()
            time.tzset()
            sys.argv[1:] = [verb, self._key, *arguments]
            gc.disable()
            if main := self._load_helper():
                os._exit(main())
            os.execve(sys.executable, self._command(verb, *arguments), {})

        return children.fork(run)

    def _load_helper(self) -> Callable[[], int] | None:
        if self._loaded and _stamps_of_loaded_code() == self._loaded:
            with suppress(Exception):  # a fresh interpreter may do better, or will say why not
                from jobreaper.schedulers.sge.helper import main

                return main
        return None

    def _command(self, verb: str, *arguments: str) -> list[str]:
        return [sys.executable, "-I", "-c", _HELPER, verb, self._key, *arguments]


def _stamps_of_loaded_code() -> list[tuple[int, float]]:
    """Empty if any of it is gone."""
    ours = (each for name, each in sys.modules.items() if name.partition(".")[0] == "jobreaper")
    with suppress(OSError):
        found = map(os.stat, [sys.executable, *sorted(each.__file__ or "" for each in ours)])
        return [(status.st_ino, status.st_ctime) for status in found]
    return []
