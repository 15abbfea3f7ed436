"""What an adapter's `checkup` gives `doctor`, and the checks that several of them share."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterator

from jobreaper import files
from jobreaper.light_typing import NamedTuple
from jobreaper.policy import ENFORCE, OBSERVE, Policy
from jobreaper.schedulers import hook_files, queue_modes, wiring

TRIAL_NAME = "jobreaper-trial"
_TIME_TO_LOOK = 3.0  # seconds that an end hook needs beyond its stages' waits


class Finding(NamedTuple):
    check: str  # a name that scripts can rely on
    problem: str
    mend: str  # a command
    is_fault: bool = True  # or only worth knowing


def longest_end(policy: Policy) -> float:
    """Of any queue."""
    policies = [policy, *(policy.for_queue(name) for name, _ in policy.queues)]
    return max(sum(stage.wait for stage in each.stages) for each in policies) + _TIME_TO_LOOK


def reinstall(target: str, modes: queue_modes.Modes) -> str:
    """The commands that wire these queues as they are, and change no other's mode."""
    commands = []
    for mode, flag in ((ENFORCE, ""), (OBSERVE, " --observe")):
        if names := sorted(name for name in modes if modes[name] == mode):
            is_plain = list(modes) == [queue_modes.EVERY_QUEUE]  # or it would drop the exceptions
            queues = "" if is_plain else f" --queue {shlex.quote(','.join(names))}"
            commands.append(f"jobreaper install {target}{queues}{flag}")
    # Where the modes are not known, no mend may switch signals on.
    return "; ".join(commands) or f"jobreaper install {target}{' --observe' * (target != 'ssh')}"


def from_afar(mend: str, node: str) -> str:
    """A node's own mend, as it is typed on another host."""
    command, mark, remark = mend.partition("  # ")
    if command.startswith("jobreaper install"):
        command = "; ".join(f"{each} -w {node}" for each in command.split("; "))
    else:
        needs_terminal = command.startswith(("$EDITOR", "ssh-copy-id"))
        command = f"ssh{' -t' * needs_terminal} {node} {shlex.quote(command)}"
    return command + mark + remark


def of_hook(path: str, rewrite: str, *, only_root: bool = False) -> Iterator[Finding]:
    """`rewrite` is the command that writes it. With `only_root`, no other account runs it."""
    script, quoted = wiring.read_file(path), shlex.quote(path)
    if script is None or not hook_files.is_ours(script):
        problem = "is missing" if script is None else "is not jobreaper's"
        yield Finding("hook-missing", f"{path} {problem}", rewrite)
        return
    if not hook_files.is_current(os.path.basename(path), script):
        problem = "the hooks here were written by another release"
        yield Finding("hook-old", problem, rewrite, is_fault=False)
    if weak := files.writable_by_others(path):
        mend = f"chown root {shlex.quote(weak)}; chmod go-w {shlex.quote(weak)}"
        yield Finding("hook-owner", f"others than root can change {path}, through {weak}", mend)
    runners, needed = ("root", 0o500) if only_root else ("job owners", 0o555)
    if os.stat(path).st_mode & needed != needed:
        yield Finding("hook-mode", f"{runners} cannot run {path}", f"chmod 755 {quoted}")
    elif not os.access(path, os.X_OK):
        mend = f"mount -o remount,exec $(findmnt -no TARGET -T {quoted})"
        yield Finding("hook-mode", f"{path} is on a file system mounted noexec", mend)
    elif not only_root and (closed := _closed_folder_above(path)):
        problem = f"job owners cannot reach {path}"
        yield Finding("hook-mode", problem, f"chmod o+x {shlex.quote(closed)}")
    python = os.fsdecode(script.partition(b"\n")[0].removeprefix(b"#!").partition(b" ")[0])
    if "python" in python and (problem := wiring.fault_of_interpreter(python)):
        problem = f"job owners cannot run jobreaper under {python} ({problem})"
        yield Finding("interpreter", problem, _interpreter_mend(python, rewrite))


def _interpreter_mend(python: str, rewrite: str) -> str:
    for path in (python, os.path.realpath(python)):
        closed = _closed_folder_above(path) if os.path.exists(path) else None
        if closed and closed != os.path.expanduser("~root"):
            return f"chmod o+x {shlex.quote(closed)}"
    return f"{rewrite}  # with a jobreaper that all can read, such as the package's"


def _closed_folder_above(path: str) -> str | None:
    while (path := os.path.dirname(path)) != "/":
        if not os.stat(path).st_mode & stat.S_IXOTH:
            return path
    return None
