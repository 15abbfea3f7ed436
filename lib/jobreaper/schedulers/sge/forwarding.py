"""What the shepherd makes of each signal from the execd, by the job's config.

With its group kill on, the shepherd sends every signal to all that hold the job's extra group
id, not KILL alone. The wrapper turns that off, so `Mirror` works out what to send in its place.
"""

from __future__ import annotations

import signal

from jobreaper import units
from jobreaper.light_typing import Any
from jobreaper.schedulers.sge.folder import JobFolder

_METHODS = {"STOP": "suspend_method", "CONT": "resume_method", "KILL": "terminate_method"}
_ON_SCOPE = {"STOP": "suspends", "CONT": "resumes", "KILL": "stops"}
_NOTICES = {"STOP": ("notify_susp", "USR1"), "KILL": ("notify_kill", "USR2")}
_MAPPED: dict[int, str] = {
    signal.SIGTSTP: "KILL",
    signal.SIGUSR1: "USR1",
    signal.SIGUSR2: "XCPU",
    signal.SIGCONT: "CONT",
}


def mapped(folder: JobFolder, number: int) -> str:
    """The signal that the execd means by this one; "" for one that it does not send."""
    if number == signal.SIGTTIN:
        return _known_signal(str(folder.number_in("signal")))
    return _MAPPED.get(number, "")


class Mirror:
    """Follows the shepherd's notices and delays, to send what its group kill would have."""

    def __init__(self, folder: JobFolder) -> None:
        self.stop_due: float | None = None  # when a notified suspension takes effect
        self._folder = folder
        self._kill_notified = False

    def on_signal(self, meant: str, now: float) -> str:
        """The signal that the shepherd would now give the whole job, if any."""
        if meant == "CONT":
            self.stop_due = None
        notice = _notice(self._folder, meant)
        if not notice:
            return "" if meant == "KILL" else _delivered(self._folder, meant)
        if self._kill_notified or (meant == "STOP" and self.stop_due is not None):
            return ""
        self._kill_notified = meant == "KILL"
        self.stop_due = now + int(self._folder.config["notify"]) if meant == "STOP" else None
        return notice

    def on_time(self, now: float) -> str:
        if self.stop_due is None or now < self.stop_due:
            return ""
        self.stop_due = None
        return _delivered(self._folder, "STOP")


def plan(folder: JobFolder, *, wrapped: bool, stages: bool) -> list[dict[str, Any]]:
    """Which signal reaches whom, through what."""
    whom = "whole job" if folder.has_group_kill else "process group"
    routes = []
    for occasion, sent, meant in (
        ("qdel, a hard limit", "TSTP", "KILL"),
        ("suspend", "TTIN", "STOP"),
        ("resume", "CONT", "CONT"),
        ("s_rt", "USR1", "USR1"),
        ("s_cpu, s_vmem", "USR2", "XCPU"),
    ):
        path = ["execd", *["wrapper"] * wrapped, "shepherd"]
        if notice := _notice(folder, meant):
            path.append(f"{notice} to the {whom}, then after {folder.config['notify']}s")
        if meant == "KILL" and stages:
            path += ["terminate_method", *["wrapper"] * wrapped, "the stages"]
        elif delivered := _delivered(folder, meant):
            path.append(f"{delivered} to the {whom}")
            if folder.scope and delivered in _ON_SCOPE:
                path.append(f"systemd {_ON_SCOPE[delivered]} the job's scope")
        else:
            path.append(f"the site's {_METHODS[meant]}")
        routes.append({"on": occasion, "signal": sent, "path": path})
    return routes


def _delivered(folder: JobFolder, meant: str) -> str:
    """A site's method may name another signal, or be a script, which sends none."""
    method = folder.setting(_METHODS.get(meant, ""))
    if meant not in _METHODS or not method:
        return meant
    return "" if method.startswith("/") else _known_signal(method)


def _notice(folder: JobFolder, meant: str) -> str:
    if meant not in _NOTICES or folder.config.get("notify", "0") == "0":
        return ""
    key, default = _NOTICES[meant]
    kind = folder.config.get(f"{key}_type", "1")
    return {"0": _known_signal(folder.setting(key)), "1": default}.get(kind, "")


def _known_signal(word: str) -> str:
    try:
        return units.signal_name(word)
    except ValueError:
        return ""
