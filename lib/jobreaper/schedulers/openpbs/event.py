"""What `hooks/openpbs_hook` tells of an event, and the answers that it takes.

The server's copy of that hook may be of another release than this node, so fields must stay.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress

from jobreaper.kernel import proc
from jobreaper.light_typing import Any, NamedTuple


class Event(NamedTuple):
    kind: str
    called: float  # on the boot clock
    patience: float  # after which the hook lets OpenPBS go on without us
    longest_wait: float  # the most that we may ask for
    label: str  # such as 16[3].server
    owner: str
    first_node: bool
    name: str = ""
    queue: str = ""
    account: str = ""
    hosts: str = ""  # of its MOMs, as in node1:15002/0+node2:15002/0
    is_running: bool = False  # by the MOM's own state of it
    started: int = 0  # seconds since the epoch, by the server's clock
    walltime: int | None = None
    exit_status: int | None = None
    interactive: bool = False
    asked_grace: str = ""  # its owner's word
    pid: int = 0  # that is launched or attached
    may_change: bool = False  # the program that is launched
    task_number: str = ""  # of a launch; empty if the hook was not told
    time_ns: int = 0  # of the call, by which each try names the same attempt
    is_repeat: bool = False  # an earlier try has died, at any point

    @property
    def ticks(self) -> int:
        return int(self.called * proc.TICKS_PER_SECOND)


def parse(text: bytes) -> Event:
    sent = json.loads(text)
    return Event(**{name: sent[name] for name in Event._fields if name in sent})


class Answers:
    """The hook waits until this pipe is closed, or its patience is over."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def send(self, **answer: Any) -> None:
        with suppress(BrokenPipeError):  # it has given up on us
            os.write(self._pipe, json.dumps(answer).encode() + b"\n")

    def close(self) -> None:
        self.send(done=True)
        os.dup2(os.open(os.devnull, os.O_RDWR), self._pipe)
