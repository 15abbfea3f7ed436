"""The log: one JSON object a line, in a file or through syslog."""

from __future__ import annotations

import itertools
import marshal
import os
from contextlib import suppress

from jobreaper.kernel import children
from jobreaper.light_typing import Any
from jobreaper.model import Job

SYSLOG = "syslog"
_PATIENCE = 1.0
_MANY = 3
_lines = itertools.count(1)
_ready: dict[int, tuple[int, children.Background[None]]] = {}  # by pid, as a fork has not the pipe


def get_ready() -> None:
    """For a caller that will soon log: structlog loads meanwhile, in the child that is to write."""

    def await_line() -> list[None]:
        import structlog  # noqa: F401

        # At an EOFError the caller had nothing to log after all.
        with open(reader, "rb") as pipe, suppress(EOFError):
            _emit(*marshal.loads(pipe.read()))
        return []

    with suppress(OSError):
        if os.getpid() not in _ready:
            reader, writer = os.pipe()
            _ready[os.getpid()] = (
                writer,
                children.Background(await_line, _PATIENCE, keep=[reader]),
            )
            os.close(reader)


def write(destination: str, level: str, event: str, job: Job | None = None, **fields: Any) -> None:
    """Never fails or hangs. Whoever cannot write the log file logs to syslog."""
    if job:
        fields = {"job": job.label, "scheduler": job.scheduler, "owner": job.owner, **fields}
    if next(_lines) == _MANY:
        with suppress(ImportError):
            import structlog  # noqa: F401 - once here, and no longer in each child
    with suppress(OSError):
        if ready := _ready.pop(os.getpid(), None):
            with suppress(BrokenPipeError):  # the stages have outlasted it
                with open(ready[0], "wb") as pipe:
                    marshal.dump((destination, level, event, fields), pipe)
                list(ready[1].results(_PATIENCE, finish=True))
                return
        children.within(_PATIENCE, lambda: _emit(destination, level, event, fields), finish=True)


def _write_fault(traceback: str) -> None:
    from jobreaper import config

    write(config.load_for_hook()[0].log, "error", "internal_error", error=traceback)


children.log_fault = _write_fault


def _emit(destination: str, level: str, event: str, fields: dict[str, Any]) -> None:
    import structlog  # slow to import, and a job that ends clean logs nothing

    logger = structlog.wrap_logger(
        structlog.ReturnLogger(),
        processors=[
            structlog.stdlib.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
    )
    line = getattr(logger, level)(event, **fields)
    if destination != SYSLOG:
        with suppress(OSError):
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
            os.write(os.open(destination, flags, 0o640), f"{line}\n".encode())
            return
    import syslog

    priorities = {"info": syslog.LOG_INFO, "warning": syslog.LOG_WARNING, "error": syslog.LOG_ERR}
    syslog.openlog("jobreaper", 0, syslog.LOG_DAEMON)
    syslog.syslog(priorities[level], line)
