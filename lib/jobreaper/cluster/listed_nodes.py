"""Which hosts root may call on the word of a scheduler's accounting, where users write too."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jobreaper.errors import Failure
from jobreaper.kernel import network, proc
from jobreaper.schedulers import base


def among(hosts: Sequence[str], scheduler: str) -> tuple[list[str], dict[str, str]]:
    """The nodes to call for these hosts, and the reason for each host that is not called.

    A node is called as the scheduler spells it: `node1.elsewhere` must not pass for `node1`.
    """
    # This host answers with no ssh, so it needs no list.
    here = [host for host in hosts if network.is_among(proc.node_name(), [host])]
    others = [host for host in hosts if host not in here]
    reason = f"{scheduler} lists no such node"
    try:
        listed = _names(scheduler) if others else ()
    except (Failure, OSError) as error:
        listed, reason = (), f"{scheduler} did not list its nodes ({error})"
    nodes = {host: host for host in here}
    for host in others:
        if host in listed:
            nodes[host] = host
        elif alike := [node for node in listed if network.is_among(host, [node])]:
            nodes[host] = alike[0]
    refusal = f"not called, as {reason}; -w names a node to call"
    called = dict.fromkeys(nodes[host] for host in hosts if host in nodes)
    return list(called), {host: refusal for host in others if host not in nodes}


def _names(scheduler: str) -> Collection[str]:
    return base.REGISTERED[scheduler].node_names()
