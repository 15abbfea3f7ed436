"""The checks that several installers make for `doctor`, and the commands that mend faults."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterator

from jobreaper import files
from jobreaper.config import grace
from jobreaper.config.policy import ENFORCE, EVERY_QUEUE, OBSERVE, Policy, Wiring
from jobreaper.errors import Failure
from jobreaper.schedulers.base import Finding
from jobreaper.wiring import hook_files, plans

# What a damaged wiring, or a scheduler that is down, can raise.
FAULTS = (Failure, OSError, KeyError, ValueError)

_TIME_TO_LOOK = 3.0  # seconds that an end hook needs beyond its stages' waits


def longest_end(policy: Policy) -> float:
    """The seconds that an end hook may need, in the slowest queue."""
    policies = [policy, *(policy.for_queue(name) for name, _ in policy.queues)]
    sets = (stages for each in policies for _, stages in grace.possible_stages(each))
    return max(sum(stage.wait for stage in stages) for stages in sets) + _TIME_TO_LOOK


def reinstall(target: str, modes: Wiring) -> str:
    """The commands that wire these queues as they are, and change no other's mode."""
    commands = []
    for mode, flag in ((ENFORCE, ""), (OBSERVE, " --observe")):
        if names := sorted(name for name in modes if modes[name] == mode):
            is_plain = list(modes) == [EVERY_QUEUE]  # or it would drop the exceptions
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


def of_hook(
    path: str, rewrite: str, *, only_root: bool = False, name: str = ""
) -> Iterator[Finding]:
    """`rewrite` is the command that writes it. With `only_root`, no other account runs it.

    `name` is the shipped script's, where this copy has another.
    """
    if hook_files.is_installed(path):
        path = hook_files.path_in_use(os.path.basename(path))
    script, quoted = plans.read_file(path), shlex.quote(path)
    if script is None or not hook_files.is_ours(script):
        problem = "is missing" if script is None else "is not jobreaper's"
        yield Finding("hook-missing", f"{path} {problem}", rewrite)
        return
    name = name or os.path.basename(path)
    has_moved = hook_files.is_installed(path) and path != hook_files.path(name)
    if has_moved or not hook_files.is_current(name, script):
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
    python = hook_files.python_of(script)
    if python and (problem := plans.fault_of_interpreter(python)):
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
