"""A job's folder under the execd's `active_jobs`, which the job's owner cannot add to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobreaper import files, units
from jobreaper.kernel import proc
from jobreaper.model import Job, Tracking, mark
from jobreaper.schedulers.sge import NAME, adapter

_ATTEMPT_LINK = "jobreaper-attempt"
_MAX_FILE_BYTES = 8 << 20


class JobFolder:
    """`active_jobs/ID.TASK`, or for a `qrsh -inherit` task `active_jobs/ID.TASK/N.HOST`."""

    def __init__(self, path: str) -> None:
        spool, found, rest = path.rpartition("/active_jobs/")
        name, _, self.part = rest.partition("/")
        self.id, _, self._task = name.partition(".")
        if not (found and self.id.isdigit() and self._task.isdigit()):
            raise OSError(f"{path!r} is not a job's folder under active_jobs")
        self.path = path
        self.whole_job = f"{spool}{found}{name}"
        self.messages = f"{spool}/messages"  # the execd's
        self.config = self._settings("config")

    def job(self, uid: int, start: int, attempt: str) -> Job:
        task = self._task if self.is_array_task else ""
        owner = self.config["job_owner"]
        return Job(
            NAME,
            self.id,
            uid,
            proc.boot_id(),
            start,
            attempt=attempt,
            task=task,
            part=self.part,
            label=f"{self.id}.{task}" if task else self.id,
            owner=owner,
            name=self.config.get("job_name", ""),
            queue=self.config.get("queue", ""),
            account=self.config.get("account", ""),
            node=proc.node_name(),
            nodes=self._nodes(),
            first_node=not self.part,
            tracking=Tracking(
                cgroup=self.scope,
                group=int(self.config.get("add_grp_id") or 0),
                marks=() if self.part else (self.mark,),
                hints=() if self.part else (mark("JOB_ID", self.id),),
                shared_with_site_hooks=self._shared_with_site_hooks(),
            ),
        )

    def setting(self, key: str) -> str:
        """A value in which "none" means nothing."""
        value = self.config.get(key, "").strip()
        return "" if value.lower() == "none" else value

    @property
    def mark(self) -> str:
        """That of the whole job, also in a task's folder."""
        return adapter.job_mark(self.id, self._task)

    @property
    def is_qrsh(self) -> bool:
        return "qrsh_pid_file" in self.config

    @property
    def is_array_task(self) -> bool:
        return self.config.get("ja_task_id", "0") != "0"

    @property
    def scope(self) -> str:
        """The cgroup of Open Cluster Scheduler's scope. systemd puts slice `a-b` inside `a`."""
        scope, unit = self.setting("systemd_scope"), self.setting("systemd_slice")
        if self.config.get("enable_systemd") != "1" or not scope or not unit or "/" in scope + unit:
            return ""
        words = unit.removesuffix(".slice").split("-")
        slices = [f"{'-'.join(words[: depth + 1])}.slice" for depth in range(len(words))]
        # A job's own lines could name any scope; the execd's names hold the job's id.
        is_own = self.id in scope.replace("-", ".").split(".")
        return "/".join(["", *slices, scope]) if is_own else ""

    @property
    def has_group_kill(self) -> bool:
        """Whether the shepherd signals all with the job's group id. A scope takes its place."""
        return self.config.get("enable_addgrp_kill") == "1" and not self.scope

    @property
    def starters(self) -> tuple[str, ...]:
        """The program that reports a `qrsh`'s exit status. Without it the job counts as failed."""
        return ("qrsh_starter",) if self.is_qrsh else ()

    def number_in(self, name: str) -> int:
        """The number in `pid`, `job_pid` or `signal`; 0 while there is none."""
        try:
            return int(self._text(name))
        except ValueError:
            return 0

    def exit_status(self) -> int | None:
        try:
            return int(self._settings("usage")["exit_status"])
        except (KeyError, ValueError):
            return None

    def fatal_signal(self) -> str:
        """Unlike the exit status, this tells a KILL from `exit 137`."""
        number = self._settings("usage").get("signal", "")
        is_signal = number.isdecimal() and len(number) <= 3 and int(number)
        return units.describe_signal(int(number)) if is_signal else ""

    def cpu_seconds(self) -> float:
        """Of the job's top process, and the children that it waited for."""
        usage = self._settings("usage")
        return sum(float(usage.get(key, 0)) for key in ("ru_utime", "ru_stime"))

    def shared_attempt(self, proposal: str) -> str:
        """One name for all parts of this run of the job on this node; the first one's stands.

        The link has no room for a version. In format 1 its target is that name.
        """
        link = f"{self.whole_job}/{_ATTEMPT_LINK}"
        if not self.setting("pe"):
            return proposal
        try:
            with self._as_admin(), suppress(FileExistsError):
                os.symlink(proposal, link)
            return os.readlink(link)
        except OSError:
            return proposal

    def change_config(self, changes: dict[str, str]) -> None:
        """The shepherd obeys what is changed before it starts."""
        lines = self._text("config").split("\n")
        keys = (line.partition("=")[0] for line in lines)
        edited = (f"{k}={changes[k]}" if k in changes else line for k, line in zip(keys, lines))
        with self._as_admin():
            files.replace(f"{self.path}/config", os.fsencode("\n".join(edited)))

    def variable(self, name: str) -> str:
        """As the job's owner has set it. Empty if she has not, or if it cannot be read."""
        with suppress(OSError):
            return f"\n{self._text('environment')}".partition(f"\n{name}=")[2].partition("\n")[0]
        return ""

    def add_variable(self, name: str, value: str) -> None:
        """Last, so that it wins over one that `qsub -V` has brought along."""
        with self._as_admin():
            text = self._text("environment") + f"{name}={value}\n"
            files.replace(f"{self.path}/environment", os.fsencode(text))

    @contextmanager
    def _as_admin(self) -> Iterator[None]:
        """The execd must be able to remove what we write, and NFS may not trust root."""
        former = os.geteuid()
        os.seteuid(os.stat(self.path).st_uid)
        try:
            yield
        finally:
            os.seteuid(former)

    def _text(self, name: str) -> str:
        try:
            content = files.read_plain(f"{self.path}/{name}", _MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            return ""
        if len(content) > _MAX_FILE_BYTES:
            raise OSError(f"{self.path}/{name} is larger than {_MAX_FILE_BYTES >> 20} MiB")
        return os.fsdecode(content)

    def _settings(self, name: str) -> dict[str, str]:
        """The first of each: a job's argument with a newline in it adds lines further down."""
        lines = reversed(self._text(name).split("\n"))
        return {key: value for key, _, value in (line.partition("=") for line in lines)}

    def _nodes(self) -> tuple[str, ...]:
        if self.part:
            return ()
        hosts = [line.split()[0] for line in self._text("pe_hostfile").split("\n") if line.strip()]
        return tuple(dict.fromkeys(hosts or [self.config.get("host", proc.node_name())]))

    def _shared_with_site_hooks(self) -> bool:
        """Even a root prolog may start a daemon as the owner."""
        daemons = map(self.setting, ("rsh_daemon", "rlogin_daemon", "qlogin_daemon"))
        # An sshd in the builtin one's place drops the group id, which then tells nothing.
        keeps_group = all(daemon.lower() in ("", "builtin") for daemon in daemons)
        can_tell = int(self.config.get("add_grp_id") or 0) != 0 or self.scope != ""
        return can_tell and keeps_group and any(map(self.setting, ("prolog", "epilog")))
