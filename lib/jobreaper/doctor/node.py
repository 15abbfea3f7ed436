"""The examination of one node, in a form that can be sent to another."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from jobreaper import __version__, config, install
from jobreaper.cluster import pacing
from jobreaper.config.policy import OBSERVE, Policy, Wiring
from jobreaper.doctor import archive_here, differences, folders, in_use, spare_entries, time_limits
from jobreaper.errors import Failure
from jobreaper.install import periodic, timer
from jobreaper.kernel import abilities, network, proc, scan
from jobreaper.light_typing import Any
from jobreaper.report import text
from jobreaper.residue import scratch_folders
from jobreaper.schedulers import base
from jobreaper.schedulers.base import Finding
from jobreaper.state import environment, install_notes, job_files, reboots, refused_ends
from jobreaper.state.formats import Unreadable
from jobreaper.state.last_sweep import LastSweep
from jobreaper.wiring.findings import FAULTS, reinstall

_SWEEP_OVERDUE = 5 * timer.SWEEP.minutes * 60
_PEERS_TRIED = 2
_SSH_WORDS = ("ssh", "key", "denied", "no reply", " port ")


def examine(request: Mapping[str, Any]) -> dict[str, Any]:
    """`peers` are other nodes of the cluster, where the asker knows any."""
    if os.geteuid() != 0:
        raise Failure("this needs root")
    policy, fault = config.load_for_hook()
    targets = [name for name in install.TARGETS if install_notes.has(name)]
    findings = [Finding("policy", f"hooks only observe: {fault}", _edit(fault))] if fault else []
    modes: dict[str, Wiring] = {name: {} for name in targets}
    states = {}
    for name in targets:
        with suppress(*FAULTS):  # `_of_target` will say so
            modes[name] = install.wiring(name)
            state = {"node": proc.node_name(), "modes": modes[name]}
            states[name] = state if install.central_wiring(name) else None
        findings += _guarded(name, _of_target(name, policy), reinstall(name, modes[name]))
        findings += _of_time_limits(name, policy, modes[name])
    findings += _guarded("state", _of_state(), "jobreaper sweep")
    findings += _guarded("the wiring", _of_wiring(targets, policy, fault), "jobreaper doctor")
    findings += _guarded("sweep", _of_sweep(modes), "jobreaper sweep")
    findings += _guarded("spare", spare_entries.of_names(policy), "getent passwd root")
    findings += folders.examine(policy)
    of_archive = archive_here.examine(policy, is_wired=bool(targets))
    findings += _guarded("the archive", of_archive, "jobreaper collect")
    if policy.other_nodes and any(_calls_other_nodes(name) for name in targets):
        peers = request.get("peers", ())
        findings += _guarded("root's ssh", _of_root_ssh(peers, policy), "ssh -V")
    return {
        "version": __version__,
        "hostname": proc.node_name(),
        "wired": modes,
        "policy": None if fault else differences.comparable(policy),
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
    return (scheduler := base.find(target)) is not None and scheduler.needs_root_ssh


def _of_target(target: str, policy: Policy) -> Iterator[Finding]:
    mend = reinstall(target, install.wiring(target))
    yield from install.installer(target).examine(policy, mend)


def _of_time_limits(target: str, policy: Policy, wiring: Wiring) -> Iterator[Finding]:
    """A node need have no right to ask its server, so a failure is only a note."""
    try:
        if scheduler := base.find(target):
            yield from time_limits.examine(scheduler.limits(), policy, wiring)
            yield from spare_entries.of_scheduler(scheduler.limits(), policy)
    except FAULTS as error:
        problem = f"the stages could not be checked against {target}'s limits: {error}"
        yield Finding("unexamined", problem, "jobreaper doctor", is_fault=False)


def _of_wiring(targets: Sequence[str], policy: Policy, fault: str) -> Iterator[Finding]:
    if not set(targets) - {install.SSH}:
        present = in_use.candidates()
        mend = reinstall(present[0].name if len(present) == 1 else "SCHEDULER", {})
        problem = "no scheduler is wired by `install` on this node"
        # An admin host need run no jobs.
        yield Finding("unwired", problem, mend, is_fault=not archive_here.collects(policy))
    elif install.SSH not in targets and any(base.REGISTERED[name].forwarded for name in targets):
        problem = "ssh is not wired, so what jobs start over it is not reaped"
        yield Finding("ssh-unwired", problem, "jobreaper install ssh", is_fault=False)
    if policy.mode == OBSERVE and not fault:
        problem = "the policy says `mode: observe`, so nothing is reaped"
        yield Finding("observing", problem, f"$EDITOR {config.MAIN_FILE}", is_fault=False)


def _of_state() -> Iterator[Finding]:
    unreadable = job_files.find().unreadable + scratch_folders.unreadable()
    readers: list[Callable[[], object]] = [environment.read, reboots.load]
    readers += (partial(refused_ends.read, key) for key in refused_ends.job_keys())
    for read in readers:
        try:
            read()
        except Unreadable as error:
            unreadable.append(error)
    for each in unreadable:
        yield Finding("state", str(each), f"rm {shlex.quote(each.path)}")


def _of_sweep(modes: Mapping[str, Wiring]) -> Iterator[Finding]:
    if not (targets := list(modes)):
        return
    swept = LastSweep.load().swept
    wired_for = time.time() - min(
        os.path.getmtime(install_notes.mark_path(name)) for name in targets
    )
    silent_for = proc.uptime() - swept if swept else min(proc.uptime(), wired_for)
    has_cron = any(each.name in ("cron", "crond") for each in scan.processes({0}))
    if not timer.SWEEP.is_set():
        problem = "nothing runs `sweep`: its timer is missing or off"
        yield Finding("sweep", problem, reinstall(targets[0], modes[targets[0]]))
    elif (
        not periodic.has_systemd()
        and not has_cron
        and not 0 < swept > proc.uptime() - _SWEEP_OVERDUE
    ):
        problem = "nothing runs `sweep`: there is no systemd, and no cron daemon runs"
        yield Finding("sweep", problem, "service cron start || service crond start")
    elif silent_for > _SWEEP_OVERDUE:
        problem = f"no `sweep` has come to its end for {text.duration(silent_for)}"
        restart = "systemctl restart jobreaper-sweep.timer; " * periodic.has_systemd()
        yield Finding("sweep", problem, f"{restart}jobreaper sweep")


def _of_root_ssh(peers: Sequence[str], policy: Policy) -> Iterator[Finding]:
    others = [name for name in peers if not network.is_among(proc.node_name(), [name])]
    asked = dict.fromkeys(others[:_PEERS_TRIED], {"verb": "vitals"})  # noqa: RUF024
    pacing.await_turn(asked)
    replies, unreached = pacing.ask(asked, policy.ssh_timeout, policy.ssh_timeout)
    for name, reason in list(unreached.items())[: not replies]:
        problem = f"root cannot call jobreaper on {name}, to end jobs there: {reason}"
        # ssh's own complaints name it, the key or the port.
        is_ssh = any(word in reason.lower() for word in _SSH_WORDS)
        mend = f"ssh-copy-id root@{name}" if is_ssh else f"ssh {name} jobreaper --version"
        yield Finding("root-ssh", problem, f"{mend}  # or set other_nodes: false", is_fault=is_ssh)
