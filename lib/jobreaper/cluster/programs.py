"""Whether nodes have some programs. It is asked over ssh, and needs no jobreaper there."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from ClusterShell.Task import TimeoutError as Overdue
from ClusterShell.Topology import TopologyError

from jobreaper.cluster import calls, site
from jobreaper.kernel import network, proc

_MAX_OUTPUT_BYTES = 64 << 10  # of a login script's, as ours is one line
_WAIT = 5  # seconds for them to appear, as the same `install -w` may be writing them


def nodes_without(paths: Sequence[str], nodes: Sequence[str], connect: float) -> dict[str, str]:
    """Each with the reason. A node that does not answer is among them."""
    remote = [
        node for node in calls.expand(nodes) if not network.is_among(proc.node_name(), [node])
    ]
    if not remote:
        return {}
    test = " && ".join(f"test -x {shlex.quote(path)}" for path in paths)
    script = (
        f"for _ in $(seq {_WAIT}); do {test} && exit; sleep 1; done; echo not installed; exit 1"
    )
    settings, patience = site.read(), connect + calls.WORK
    turns = math.ceil(len(remote) / (settings.fanout or site.USUAL_FANOUT))
    with calls.prepared_task(settings, connect, _MAX_OUTPUT_BYTES) as task:
        worker = task.shell(
            shlex.join(["sh", "-c", script]),
            nodes=",".join(remote),
            timeout=patience,
            stdin=False,
            tree=bool(settings.topology),
        )
        with suppress(Overdue, TopologyError):  # a gateway hangs, or has failed
            task.resume(timeout=connect + patience * turns)
        sound = {node for status, some in worker.iter_retcodes() if status == 0 for node in some}
        return {
            node: os.fsdecode(worker.node_buffer(node) or b"no reply").strip().rpartition("\n")[2]
            for node in remote
            if node not in sound
        }
