"""The examination of one node, in a form that can be sent to another."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from jobreaper import __version__, config, files, schedulers
from jobreaper.checkup import FAULTS
from jobreaper.errors import Failure
from jobreaper.kernel import abilities, network, proc, scan
from jobreaper.light_typing import Any
from jobreaper.policy import OBSERVE, Policy
from jobreaper.report import text
from jobreaper.schedulers import commands, queue_modes, timer, wired
from jobreaper.schedulers.findings import Finding, reinstall
from jobreaper.upkeep.memo import Memo

_LEAST_FREE_BYTES = 16 << 20
_LEAST_FREE_FILES = 1000
_SWEEP_OVERDUE = 5 * timer.MINUTES * 60
_PEERS_TRIED = 2


def examine(request: Mapping[str, Any]) -> dict[str, Any]:
    """`peers` are other nodes of the cluster, where the asker knows any."""
    if os.geteuid() != 0:
        raise Failure("this needs root")
    policy, fault = config.load_for_hook()
    targets = [name for name in schedulers.TARGETS if wired.has(name)]
    findings = [Finding("policy", f"hooks only observe: {fault}", _edit(fault))] if fault else []
    modes: dict[str, queue_modes.Modes] = {name: {} for name in targets}
    states = {}
    for name in targets:
        checkup = schedulers.module(name, "checkup")
        with suppress(*FAULTS):  # `examine` will say so
            modes[name] = checkup.modes()
            states[name] = checkup.state() if hasattr(checkup, "state") else None
        findings += _guarded(name, checkup.examine(policy), reinstall(name, modes[name]))
    findings += _of_wiring(targets, policy, fault)
    findings += _guarded("sweep", _of_sweep(modes), "jobreaper sweep")
    findings += _guarded("spool", _of_spool(policy.spool), "jobreaper sweep")
    if policy.other_nodes and any(_calls_other_nodes(name) for name in targets):
        peers = request.get("peers", ())
        findings += _guarded("root's ssh", _of_root_ssh(peers, policy), "ssh -V")
    return {
        "version": __version__,
        "hostname": proc.node_name(),
        "wired": modes,
        "evidence": abilities.found(),
        "findings": [each._asdict() for each in dict.fromkeys(findings)],
        "states": states,
    }


def _guarded(subject: str, findings: Iterable[Finding], mend: str) -> Iterator[Finding]:
    """One check that fails must not hide the others."""
    try:
        yield from findings
    except FAULTS as error:
        yield Finding("unexamined", f"{subject} could not be examined: {error}", mend)


def _edit(fault: str) -> str:
    return f"$EDITOR {fault.partition(':')[0]}"


def _calls_other_nodes(target: str) -> bool:
    return getattr(schedulers.module(target, "checkup"), "NEEDS_ROOT_SSH", False)


def _of_wiring(targets: Sequence[str], policy: Policy, fault: str) -> Iterator[Finding]:
    if not set(targets) - {"ssh"}:
        present = next(filter(commands.are_installed, schedulers.NAMES), "SCHEDULER")
        mend = reinstall(present, {})
        yield Finding("unwired", "no scheduler is wired by `install` on this node", mend)
    elif "ssh" not in targets and targets != ["htcondor"]:
        problem = "ssh is not wired, so what jobs start over it is not reaped"
        yield Finding("ssh-unwired", problem, "jobreaper install ssh", is_fault=False)
    if policy.mode == OBSERVE and not fault:
        problem = "the policy says `mode: observe`, so nothing is reaped"
        yield Finding("observing", problem, f"$EDITOR {config.MAIN_FILE}", is_fault=False)


def _of_sweep(modes: Mapping[str, queue_modes.Modes]) -> Iterator[Finding]:
    if not (targets := list(modes)):
        return
    swept = Memo.load().swept
    wired_for = time.time() - min(os.path.getmtime(f"{wired.FOLDER}/{name}") for name in targets)
    silent_for = proc.uptime() - swept if swept else min(proc.uptime(), wired_for)
    has_cron = any(each.name in ("cron", "crond") for each in scan.processes({0}))
    if not timer.is_set():
        problem = "nothing runs `sweep`: its timer is missing or off"
        yield Finding("sweep", problem, reinstall(targets[0], modes[targets[0]]))
    elif (
        not timer.has_systemd() and not has_cron and not 0 < swept > proc.uptime() - _SWEEP_OVERDUE
    ):
        problem = "nothing runs `sweep`: there is no systemd, and no cron daemon runs"
        yield Finding("sweep", problem, "service cron start || service crond start")
    elif silent_for > _SWEEP_OVERDUE:
        problem = f"no `sweep` has come to its end for {text.duration(silent_for)}"
        restart = "systemctl restart jobreaper-sweep.timer; " * timer.has_systemd()
        yield Finding("sweep", problem, f"{restart}jobreaper sweep")


def _of_spool(spool: str) -> Iterator[Finding]:
    place = spool
    while not os.path.exists(place):
        place = os.path.dirname(place)
    space = os.statvfs(place)
    if weak := files.writable_by_others(place):
        problem = f"no record is kept, as others than root can write to {weak}"
        yield Finding("spool", problem, f"chown root {weak}; chmod go-w {weak}")
    if space.f_flag & os.ST_RDONLY:
        mend = f"mount -o remount,rw $(findmnt -no TARGET -T {place})"
        yield Finding("spool", f"no record is kept, as {place} is read-only", mend)
    elif space.f_bfree * space.f_frsize < _LEAST_FREE_BYTES or space.f_ffree < min(
        _LEAST_FREE_FILES, space.f_files
    ):
        free = f"{text.size(space.f_bfree * space.f_frsize)} and {space.f_ffree} files"
        mend = f"du -xs {place}/*  # free some room; or lower spool_limit, and run jobreaper sweep"
        yield Finding("spool", f"{place} is full: it has room for {free}", mend)


def _of_root_ssh(peers: Sequence[str], policy: Policy) -> Iterator[Finding]:
    from jobreaper.cluster import fanout

    others = [name for name in peers if not network.is_among(proc.node_name(), [name])]
    asked = dict.fromkeys(others[:_PEERS_TRIED], {"verb": "vitals"})  # noqa: RUF024
    replies, unreached = fanout.ask(asked, policy.ssh_timeout, policy.ssh_timeout)
    for name, reason in list(unreached.items())[: not replies]:
        problem = f"root cannot call jobreaper on {name}, to end jobs there: {reason}"
        # ssh's own complaints name it, or the key.
        is_ssh = any(word in reason.lower() for word in ("ssh", "key", "denied", "no reply"))
        mend = f"ssh-copy-id root@{name}" if is_ssh else f"ssh {name} jobreaper --version"
        yield Finding("root-ssh", problem, f"{mend}  # or set other_nodes: false", is_fault=is_ssh)
