"""Ask jobreaper on many nodes at once, over ssh and under a deadline."""

from __future__ import annotations

import base64
import json
import logging
import math
import os
import resource
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from ClusterShell.Event import EventHandler
from ClusterShell.Task import TimeoutError as Overdue
from ClusterShell.Task import task_self, task_terminate
from ClusterShell.Topology import TopologyError

from jobreaper.cluster import (
    REPLY_PREFIX,
    Answerer,
    Message,
    node_sets,
    not_looked_up,
    reply_to,
    site,
)
from jobreaper.cluster.node_sets import NODE_NAME
from jobreaper.cluster.replies import checked
from jobreaper.cluster.site import Site
from jobreaper.kernel import accounts, children, network, proc
from jobreaper.light_typing import Any, NamedTuple
from jobreaper.schedulers import marks

MAX_REPLY_BYTES = 32 << 20
WORK = 60.0  # seconds that a node has for its answer, unless the caller gives it more

# Every node has jobreaper under the same path. The call must work on any later release.
# As a command does, it seldom looks for cycles, and exits without putting everything away.
_PYTHON_FAILED = (1, 126, 127)  # its own status, or the shell's for it; ssh's own is 255
_AGENT = (
    "import gc, os, sys; gc.set_threshold(1000000); from jobreaper.cluster.agent import main;"
    " status = main(); sys.stdout.flush(); os._exit(status)"
)
_AT_ONCE = 1024
_DESCRIPTORS_EACH = 4
_LONGEST_REASON = 200
_SSH_WOULD_HANG = "not called, as ssh needs your account from the name service, which hangs"
_LONGEST_COMMAND = 100_000  # the kernel takes 128 KiB in one argument
_GREETING_BYTES = 16 << 10  # what a login script may print beside a limited reply

# ClusterShell keeps a line in memory however long it grows. So the limit lies between it and ssh,
# in its `ssh_path`, which gateways use too. The call to a gateway itself carries many replies.
_LIMITED_SSH = (
    'case ${{@: -1}} in *" -m ClusterShell.Gateway "*) exec "$@";; esac;'
    ' exec "$@" > >(head -c {limit}) 2> >(tail -c 2048 >&2)'
)

logging.getLogger("ClusterShell").addHandler(logging.NullHandler())  # we say what has failed


class Answers(NamedTuple):
    replies: dict[str, Any]
    unreached: dict[str, str]  # with the reason


def expand(patterns: Iterable[str]) -> list[str]:
    """Node sets, with the site's groups."""
    site.use_groups()
    return node_sets.expand(list(patterns))


def ask_all(
    nodes: Iterable[str], request: Message, here: Answerer, connect: float, work: float = WORK
) -> Answers:
    return ask(dict.fromkeys(nodes, request), here, connect, work)


def ask(
    requests: Mapping[str, Message],
    here: Answerer,
    connect: float,
    work: float = WORK,
    settings: Site | None = None,
    limit: int = MAX_REPLY_BYTES,
) -> Answers:
    """For this node a child runs `here`, the function that cli/agent.py has for the verb.

    By default the site's settings hold, but for its fanout: the nodes must share one grace.
    """
    local = [node for node in requests if network.is_among(proc.node_name(), [node])]
    remote = {node: request for node, request in requests.items() if node not in local}
    if remote and not settings:
        settings = _giving_up_on_silence(site.read()._replace(fanout=0), connect)
    child = (
        children.Background(lambda: [reply_to(requests[local[0]], here)], work) if local else None
    )
    if not remote:
        answers = Answers({}, {})
    elif accounts.hangs_for(os.getuid()):
        answers = Answers({}, dict.fromkeys(remote, _SSH_WOULD_HANG))
    else:
        answers = ask_over_ssh(remote, connect, work, settings, limit)
    if child:
        try:
            (reply,) = child.results(work)
        except OSError as error:
            reply = {"error": str(error)}
        for node in local:
            _add_reply(answers, node, reply)
    return answers


def _giving_up_on_silence(settings: Site, connect: float) -> Site:
    """An sshd whose name service hangs lets us connect, and then says nothing.

    ssh takes the first value of an option, so the site's own holds.
    """
    ours = f"-oServerAliveInterval={math.ceil(connect)} -oServerAliveCountMax=2"
    return settings._replace(ssh_options=f"{settings.ssh_options} {ours}".strip())


def ask_over_ssh(
    requests: Mapping[str, Mapping[str, Any]],
    connect: float,
    work: float,
    settings: Site | None = None,
    limit: int = MAX_REPLY_BYTES,
) -> Answers:
    """Sends each node its request. It has `connect` seconds to let us in, then `work` more.

    With no `settings`, as from a hook, all are called at once and through no gateway. Little
    more than `limit` bytes are taken from any.
    """
    for variable in marks.FORWARDED:  # or our own login would be claimed for a job
        os.environ.pop(variable, None)
    groups = defaultdict(list)
    for node in filter(NODE_NAME.fullmatch, requests):
        groups[json.dumps(requests[node]).encode()].append(node)
    settings, patience = settings or Site(), connect + work
    fanout = _fanout(min(len(requests), settings.fanout or _AT_ONCE))
    output = _Output(patience, limit)
    agent = shlex.join([sys.executable, "-I", "-c", _AGENT])
    with prepared_task(settings._replace(fanout=fanout), connect, output.most_bytes) as task:
        task.set_default("stdout_msgtree", False)
        task.set_default("stderr_msgtree", False)
        for request, nodes in groups.items():
            options = {"nodes": ",".join(nodes), "timeout": patience, "stderr": True}
            # Not as input, all of which a gateway gives to the command that it started last.
            piped = f"echo {base64.b64encode(request).decode()} | base64 -d | {agent}"
            if settings.topology and len(piped) < _LONGEST_COMMAND:
                task.shell(piped, handler=output, tree=True, **options)
            else:
                worker = task.shell(agent, handler=output, tree=False, **options)
                worker.write(request)
                worker.set_write_eof()
        try:
            # ClusterShell would wait for ever for a gateway that hangs.
            task.resume(timeout=connect + patience * math.ceil(len(requests) / fanout))
        except Overdue:
            pass
        except TopologyError as error:
            output.silence = f"gateway {error}"
    answers = Answers({}, {})
    for node, sent in requests.items():
        _add_reply(answers, node, checked(sent, output.reply_of(node)))
    return answers


@contextmanager
def prepared_task(settings: Site, connect: float, limit: int) -> Iterator[Any]:
    # As for `clush`. A gateway may have no program with the name of a venv's Python.
    os.environ.setdefault("CLUSTERSHELL_GW_PYTHON_EXECUTABLE", "python3")
    task = task_self()
    limiter = shlex.join(["bash", "--norc", "-c", _LIMITED_SSH.format(limit=limit), "ssh"])
    task.set_info("ssh_path", f"{limiter} {settings.ssh_path}")
    task.set_info("ssh_user", settings.ssh_user)
    task.set_info("ssh_options", settings.ssh_options)
    task.set_info("fanout", settings.fanout or site.USUAL_FANOUT)
    task.set_info("connect_timeout", max(1, round(connect)))
    task.set_info("grooming_delay", 0)  # gateways pass each line on at once
    if settings.topology:
        task.topology = settings.topology
        task.router = site.Router(str(task.topology.root.nodeset), task.topology)
    try:
        yield task
    finally:
        task_terminate()  # the next call may have other settings


def _add_reply(answers: Answers, node: str, reply: Message) -> None:
    if missed := reply.get("not_looked_up"):
        not_looked_up[node] = str(missed)
    if "error" in reply:
        answers.unreached[node] = str(reply["error"])
    else:
        answers.replies[node] = {k: v for k, v in reply.items() if k != "not_looked_up"}


class _Output(EventHandler):  # type: ignore[misc]
    """Keeps each node's last reply, and its last line of errors."""

    def __init__(self, patience: float, limit: int) -> None:
        self._limit = limit
        self.most_bytes = limit + _GREETING_BYTES
        self.silence = f"no reply in {patience:.0f} s"
        self._received: dict[str, int] = defaultdict(int)
        self._replies: dict[str, bytes] = {}
        self._errors: dict[str, str] = {}
        self._exited: set[str] = set()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        if sname == "stdout":
            self._received[node] += len(msg) + len(b"\n")
            if reply := msg.partition(REPLY_PREFIX.encode())[2]:
                self._replies[node] = reply
        elif line := msg.strip():
            self._errors[node] = os.fsdecode(line[:_LONGEST_REASON])

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        self._exited.add(node)
        if rc == os.EX_PROTOCOL:  # as ClusterShell tells it
            self._errors[node] = "no reply from its gateway"
        elif rc in _PYTHON_FAILED:
            said = self._errors.get(node, f"exit status {rc}")
            self._errors[node] = f"its Python cannot start, or cannot run jobreaper: {said}"

    def reply_of(self, node: str) -> Message:
        with suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(self._replies.pop(node, b"")), dict):
                return reply
        if not NODE_NAME.fullmatch(node):
            return {"error": "not a node's name"}
        if self._received[node] >= self.most_bytes:
            most = f"{self._limit >> 20} MiB" if self._limit >> 24 else f"{self._limit >> 10} KiB"
            return {"error": f"its reply is larger than the limit of {most}"}
        if node not in self._exited:
            return {"error": self.silence}
        return {"error": self._errors.get(node, "no reply")}


def _fanout(count: int) -> int:
    """How many nodes can be called at once. Raises the limit on open files if that helps."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(count, _AT_ONCE) * _DESCRIPTORS_EACH + 64
    if soft < wanted:
        soft = min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(1, min(count, _AT_ONCE, (soft - 64) // _DESCRIPTORS_EACH))
