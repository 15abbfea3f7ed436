"""Which login a process came from. hooks/sshrc names logins in just the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from jobreaper.kernel import proc, scan
from jobreaper.model import CGROUP_PREFIX, Process

_CGROUP_NAME = f"{CGROUP_PREFIX}login-"
BY_CONNECTION = "from-"
_BY_CGROUP = "cgroup-"
_BY_AUDIT = "audit-"
_SSHD_PID_FILE = "/run/sshd.pid"


def login_of(process: Process) -> str:
    """By the cgroup that our PAM hook made, or else by the audit session; "" for neither."""
    _, found, rest = process.cgroup.rpartition(f"/{_CGROUP_NAME}")
    if found:
        return _BY_CGROUP + rest.partition("/")[0]
    if login_uid(process.pid) != process.uid:
        return ""
    session = _number(f"/proc/{process.pid}/sessionid")
    return "" if session is None else f"{_BY_AUDIT}{session}"


def login_uid(pid: int) -> int | None:
    """Whose audit session the process is in. PAM sets it before it starts anything for her."""
    return _number(f"/proc/{pid}/loginuid")


def by_connection(environment: Mapping[str, str]) -> str:
    """The last resort, which holds only for processes that keep their environment."""
    client = environment.get("SSH_CONNECTION", "").split()[:2]
    return BY_CONNECTION + "-".join(client) if client else ""


def is_session(login: str) -> bool:
    """Whether the kernel vouches for it. A mere SSH_CONNECTION may have come by `qsub -V`."""
    return login.startswith((_BY_CGROUP, _BY_AUDIT))


def is_one_login(login: str, is_hers: Callable[[int], bool]) -> bool:
    """A daemon that she once started through sudo passes her audit session on to all it starts."""
    if not login.startswith(_BY_AUDIT):
        return True
    session = int(login.removeprefix(_BY_AUDIT))
    for pid in scan.all_pids():
        if _number(f"/proc/{pid}/sessionid") == session and (process := proc.read(pid)):
            is_stranger = not is_hers(process.uid) and not process.name.startswith("sshd")
            if is_stranger or pid == sshd_pid():
                return False
    return True


def is_transport(process: Process) -> bool:
    """The sshd that carries a login. It leaves when the login does, and passes its status on."""
    if not process.name.startswith("sshd"):
        return False
    parent = proc.read(process.ppid)
    return parent is None or (parent.uid == 0 and parent.name.startswith("sshd"))


def is_in_session_since(process: Process, ticks: int) -> bool:
    """Whether sshd has begun its session since then; `sshrc` may not have noted it yet."""
    leader = proc.basics(process.sid) if process.start >= ticks else None
    parent = proc.basics(leader.ppid) if leader and leader.start >= ticks else None
    return parent is not None and parent.name.startswith("sshd")


def sshd_pid() -> int | None:
    return _number(_SSHD_PID_FILE)


def _number(path: str) -> int | None:
    try:  # `suppress` is slower
        return int(proc.read_file(path))
    except (OSError, ValueError):
        return None
