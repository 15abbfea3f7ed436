"""Stops the shepherd between the end of a job's script and its KILL of the script's group.

No hook runs there. But the script's end brings the shepherd a CHLD, at which a traced process
stops. From there it is led, one system call at a time, up to that KILL. By then it has taken the
job's exit status, usage and time of end.

The shepherd of a builtin `qrsh` or `qlogin` has threads, one of which may send that KILL at any
time from then on. So it is held at the CHLD itself.

The shepherd dies with the wrapper. The execd signals only the wrapper, but once restarted it waits
for the shepherd, so nobody could delete a job that had only that left.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from jobreaper import files
from jobreaper.kernel import cgroup, folders, groups, proc, tracing
from jobreaper.kernel.tracing import Tracee
from jobreaper.schedulers.sge.folder import JobFolder

_SITE_WRAPPERS = 8
_PID_BYTES = 32


def script_session(folder: JobFolder) -> int:
    """0 for a `qrsh -inherit` task: what it leaves outside its group waits for the job's end."""
    return 0 if folder.part else folder.number_in("job_pid")


def command_group(folder: JobFolder) -> int:
    """Of a `qrsh`, as the shepherd reads it. The file is the owner's, so it is no evidence."""
    try:
        return int(files.read_plain(folder.config["qrsh_pid_file"], _PID_BYTES))
    except (KeyError, OSError, ValueError):
        return 0


def kills_whole_job(folder: JobFolder) -> bool:
    """Whether that KILL also goes to all with the job's group id, as it does in observe mode."""
    return folder.has_group_kill and not folder.is_qrsh


def doomed_scope(folder: JobFolder) -> str:
    """The scope that the shepherd stops straight after that KILL, if any."""
    return "" if folder.is_qrsh else folder.scope


class ScriptEnd:
    """`child` is to become the shepherd. `warn` is called while the shepherd stands still.

    It gets the group that the shepherd is about to KILL, or 0 if that is yet to be chosen, and
    tells whether it has done its work. `was_seen` is true once the KILL can take nothing unseen.
    """

    def __init__(
        self, folder: JobFolder, child: int, warn: Callable[[int], bool], *, kills_all: bool
    ) -> None:
        self._folder = folder
        self._child = child
        self._warn = warn
        self._kills_all = kills_all
        self._tracee: Tracee | None = None
        self._folder_watch: int | None = None
        self._child_has_ended = False  # one of the shepherd's: the script, or a site's hook
        self._given_up = False
        self.was_seen = False
        with suppress(OSError):  # the group then gets its KILL as on stock
            self._tracee = tracing.seize(child, dies_with_us=True)
            self._folder_watch = folders.signal_on_change(folder.path)

    def find_shepherd(self) -> None:
        """A site's wrapper may start the shepherd as a child, which then writes its `pid`."""
        if self._folder_watch is None or not (shepherd := self._folder.number_in("pid")):
            return
        self._stop_watching_folder()
        if shepherd == self._child or not self._tracee:
            return
        is_ours = any(each.pid == self._child for each in proc.lineage(shepherd, _SITE_WRAPPERS))
        if is_ours and self._tracee.release():
            self._tracee = None
            self._tracee = tracing.seize(shepherd, dies_with_us=True)
            if self._ended_script():  # its KILL may be past
                self.give_up()

    def on_stop(self, thread: int, wait_status: int) -> None:
        """Whatever goes wrong, the shepherd runs on."""
        tracee = self._tracee if self._tracee and self._tracee.pid == thread else Tracee(thread)
        tracee.stopped(wait_status)
        if tracee is not self._tracee:
            tracee.release()
            return
        is_resumed = False
        try:
            if not self._given_up:
                is_resumed = self._lead_on(tracee)
        finally:
            if not is_resumed:
                self.give_up()

    def give_up(self) -> None:
        """A process can have only one tracer, and the helper that terminates a job must be it."""
        self._given_up = True
        if self._tracee and self._tracee.release():
            self._tracee = None
        self._stop_watching_folder()

    def _lead_on(self, tracee: Tracee) -> bool:
        """False once the script's end has been dealt with."""
        if group := tracee.group_to_kill():
            self.was_seen = not self._has_leftovers(tracee.pid, group) or self._warn(group)
            return False
        if tracee.given == signal.SIGCHLD and tracee.pid == self._folder.number_in("pid"):
            self._child_has_ended = True
        # A short script may end before the shepherd has written its pid.
        if self._child_has_ended and self._folder.number_in("job_pid"):
            if not (script := self._ended_script()):
                self._child_has_ended = False
            elif len(proc.threads(tracee.pid)) > 1:
                with tracing.other_threads_held(tracee.pid):
                    is_clean = not (any(groups.in_session(script)) or self._is_scope_in_use())
                    self.was_seen = is_clean or self._warn(0)
                return False
            elif tracee.given and self._is_clean(tracee.pid, script):
                self.was_seen = True
                return False  # a clean job is spared the steps
        tracee.resume(to_next_system_call=self._child_has_ended)
        return True

    def _ended_script(self) -> int:
        """Its pid, once it has ended; else 0."""
        script = self._folder.number_in("job_pid")
        process = proc.basics(script) if script else None
        return 0 if process and process.alive else script

    def _is_clean(self, shepherd: int, script: int) -> bool:
        """The group of a `qrsh` is not the script's, and is known only at the KILL."""
        return not self._folder.is_qrsh and not self._has_leftovers(shepherd, script)

    def _has_leftovers(self, shepherd: int, group: int) -> bool:
        if self._kills_all:  # with no cgroup of the job's own, only the helper can tell
            return cgroup.members(proc.cgroups_of(shepherd)[0]) != [shepherd]
        session = script_session(self._folder)
        if self._is_scope_in_use() or (session and any(groups.in_session(session))):
            return True
        return group != session and any(groups.in_group(group))

    def _is_scope_in_use(self) -> bool:
        path = doomed_scope(self._folder)
        return bool(path and cgroup.members(path))

    def _stop_watching_folder(self) -> None:
        if self._folder_watch is not None:
            watch, self._folder_watch = self._folder_watch, None
            os.close(watch)
