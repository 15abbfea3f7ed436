"""Run another program, with a limit on its time and on its output."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Mapping, Sequence

from jobreaper.kernel import accounts

MAX_OUTPUT_MIB = 64

_CHUNK = 1 << 16
_USUAL_SILENCE = 1.0  # seconds; after more, the name service may be what it waits for
_SHORT_PATIENCE = 5.0  # asking the name service would take as long


class TooMuchOutput(OSError):
    pass


class NameServiceHangs(TimeoutError):
    pass


def run(
    command: Sequence[str], environment: Mapping[str, str], patience: float
) -> tuple[int, bytearray, bytearray]:
    """Its exit status, output and errors. Raises TimeoutError or TooMuchOutput, and kills it."""
    deadline, pipe = time.monotonic() + patience, subprocess.PIPE
    child = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )
    with child:
        streams = [each.fileno() for each in (child.stdout, child.stderr) if each]
        try:
            output, errors = _read_all(streams, deadline, may_ask=patience > _SHORT_PATIENCE)
            return child.wait(max(0.0, deadline - time.monotonic())), output, errors
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        finally:
            child.kill()


def _read_all(streams: Sequence[int], deadline: float, *, may_ask: bool) -> list[bytearray]:
    contents = {each: bytearray() for each in streams}
    poller, still_open = select.poll(), set(streams)
    for each in streams:
        poller.register(each, select.POLLIN)
    while still_open:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        ready = poller.poll(1000 * min(left, _USUAL_SILENCE))
        if not ready and may_ask:
            may_ask = False
            if accounts.hangs_for() and not poller.poll(0):
                raise NameServiceHangs
        for each, _ in ready:
            contents[each] += (chunk := os.read(each, _CHUNK))
            if not chunk:
                poller.unregister(each)
                still_open.remove(each)
        if sum(map(len, contents.values())) > MAX_OUTPUT_MIB << 20:
            raise TooMuchOutput
    return list(contents.values())
