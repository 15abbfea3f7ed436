"""What /proc says of one process. Nothing here touches its memory, so nothing can block."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Collection

from jobreaper.light_typing import NamedTuple
from jobreaper.model import FREEZER, Process, ProcessId, is_tag

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
ENCODING = sys.getfilesystemencoding()  # as `os.fsdecode` has it, which is slower
_STAT_FIELDS = Process._fields.index("uid")
_NO_EVIDENCE = Process(0, 0)[_STAT_FIELDS:]
_STAT_BYTES = 2048
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PF_KTHREAD = 0x00200000
_CHUNK = 16384
_USUAL_OPEN_FILES = 1024


class Mount(NamedTuple):
    id: int
    parent: int
    device: str
    path: str
    type: str
    options: str

    @property
    def key(self) -> str:
        """The kernel soon uses the numbers again."""
        return f"{self.id} {self.device} {self.type} {self.path}"


class CpuUsed(NamedTuple):
    """In seconds."""

    own: float
    of_children: float  # those that have ended, and that it has waited for


def read_file(path: str) -> bytes:
    """Several times cheaper than `open`, which counts at thousands of processes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = chunk = os.read(descriptor, _CHUNK)
        while len(chunk) == _CHUNK:
            chunk = os.read(descriptor, _CHUNK)
            content += chunk
        return content
    finally:
        os.close(descriptor)


def read_table(path: str) -> bytes:
    """For a file of many lines, of which the kernel gives only a page at a time."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, _CHUNK), b""))
    finally:
        os.close(descriptor)


def mounts(containing: str) -> list[Mount]:
    """Those whose line in the kernel's table has this text. No mount is touched."""
    table = os.fsdecode(read_table("/proc/self/mountinfo"))
    found = []
    for line in (each for each in table.split("\n") if each and containing in each):
        head, _, tail = line.partition(" - ")
        number, parent, device, _, path = head.split(" ")[:5]
        kind, *_, options = tail.split(" ")
        # Blanks and backslashes are given in octal.
        first, *rest = path.split("\\")
        path = first + "".join(chr(int(each[:3], 8)) + each[3:] for each in rest)
        found.append(Mount(int(number), int(parent), device, path, kind, options))
    return found


def fuse_mounts(uid: int) -> list[Mount]:
    """That this user has made."""
    option = f",user_id={uid},"
    return [m for m in mounts(option) if m.type.startswith("fuse") and option in m.options]


def boot_id() -> str:
    return read_file("/proc/sys/kernel/random/boot_id").decode().strip()


def oom_kills() -> int | None:
    """On the whole node since its boot; kernels before 4.13 do not count."""
    rest = read_table("/proc/vmstat").partition(b"\noom_kill ")[2]
    return int(rest.partition(b"\n")[0]) if rest else None


def as_init_sees(path: str) -> str:
    """The way to it through the mounts of pid 1, which only root can take."""
    return f"/proc/1/root{path}"


def node_name() -> str:
    return os.uname().nodename


def uptime() -> float:
    """Seconds on the clock that start ticks are counted on."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def now_ticks() -> int:
    return int(uptime() * TICKS_PER_SECOND)


def moment_of(ticks: float) -> dict[str, float]:
    """An earlier moment as events are stamped with it."""
    then = ticks / TICKS_PER_SECOND
    return {"time": round(time.time() - (uptime() - then), 3), "uptime": then}


def ticks_at(epoch: float) -> int:
    """Only as true as the clock has been since."""
    return max(0, now_ticks() - int((time.time() - epoch) * TICKS_PER_SECOND))


def folder_status(pid: int) -> os.stat_result:
    """Its owner and its date, for far less than any read. Raises OSError if it is gone."""
    return os.stat(f"/proc/{pid}")


def basics(pid: int) -> Process | None:
    """The fields of `stat`, or None if the process is gone or hidden."""
    try:
        return _from_stat(pid, read_file(f"/proc/{pid}/stat"), _NO_EVIDENCE)
    except OSError:
        return None


def brief(pid: int, cgroup: str, freezer: str) -> Process | None:
    """Of one whose cgroups are known, from one file: with that file's owner for its uid."""
    try:
        line, file = stat_and_file(pid)
    except OSError:
        return None
    return _from_stat(pid, line, (file.st_uid, (), 0, cgroup, "", (), freezer, True, "", 0))


def stat_and_file(pid: int) -> tuple[bytes, os.stat_result]:
    """The owner is its effective uid, or 0 if it hides its memory, as a setuid program does."""
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, _STAT_BYTES), os.fstat(descriptor)
    finally:
        os.close(descriptor)


def has_inode(pid: int, stat_inode: int) -> bool:
    """True shows that the pid is still that of the process whose `stat` file had this inode.

    It costs a quarter of reading that file. The kernel ties each such inode to one process, and
    gives the next one a new number. False shows nothing, as it may drop an inode at any time.
    """
    try:
        return os.stat(f"/proc/{pid}/stat").st_ino == stat_inode
    except OSError:
        return False


def _from_stat(pid: int, line: bytes, evidence: tuple[object, ...]) -> Process | None:
    head, _, tail = line.rpartition(b") ")  # the name may hold anything, brackets too
    fields = tail.split(None, 22)
    if len(fields) < 22:
        return None
    own = (
        pid,
        int(fields[19]),
        int(fields[1]),
        int(fields[2]),
        int(fields[3]),
        head.partition(b"(")[2].decode(ENCODING, "surrogateescape"),
        fields[0].decode(),
        int(fields[17]),
        (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND,
        int(fields[21]) * _PAGE_BYTES,
        bool(int(fields[6]) & _PF_KTHREAD),
    )
    return tuple.__new__(Process, own + evidence)


def with_evidence_of(process: Process, former: Process) -> Process:
    return tuple.__new__(Process, process[:_STAT_FIELDS] + former[_STAT_FIELDS:])


def with_evidence(process: Process) -> Process | None:
    """Adds owner, groups, tag and cgroup. None if it is gone, or is only a thread."""
    # First, so that an exit meanwhile does not read as "in none".
    return with_evidence_in(process, *cgroups_of(process.pid))


def with_evidence_in(process: Process, cgroup: str, freezer: str) -> Process | None:
    """The same for one whose cgroups are known."""
    folder = f"/proc/{process.pid}"
    try:
        status = read_file(f"{folder}/status")
        limits = read_file(f"{folder}/limits")
    except OSError:
        return None
    if not limits or int(_line(status, b"Tgid:")) != process.pid:
        return None
    tag = _tag_in(limits)
    evidence = (*_owner(status), tag, cgroup, "", (), freezer, False, "", 0)
    return tuple.__new__(Process, process[:_STAT_FIELDS] + evidence)


def member(pid: int, cgroup: str, without_groups: Collection[int] = ()) -> Process | None:
    """Of one whose cgroup is known: with its owner and groups, but not its tag.

    For the uids `without_groups` the owner of one file is enough, which halves the cost.
    """
    try:
        line, file = stat_and_file(pid)
        is_enough = file.st_uid != 0 and file.st_uid in without_groups
        owner = (file.st_uid, ()) if is_enough else _owner(read_file(f"/proc/{pid}/status"))
    except OSError:
        return None
    return _from_stat(pid, line, (*owner, 0, cgroup, "", (), "", False, "", file.st_ino))


def _owner(status: bytes) -> tuple[int, tuple[int, ...]]:
    uid = int(_line(status, b"Uid:").split()[0])
    return uid, tuple(map(int, _line(status, b"Groups:").split()))


def read(pid: int) -> Process | None:
    process = basics(pid)
    return process and with_evidence(process)


def cgroup_of(pid: int) -> str:
    return cgroups_of(pid)[0]


def service_of(pid: int) -> str:
    """The cgroup of the innermost systemd unit that holds the process, if that is a service."""
    try:
        lines = b"\n" + read_file(f"/proc/{pid}/cgroup")
    except OSError:
        return ""
    # With no v2 tree, systemd keeps a v1 tree of its own.
    line = lines.partition(b":name=systemd:")[2] or lines.partition(b"\n0::")[2]
    path = os.fsdecode(line.partition(b"\n")[0])
    while path and not path.endswith((".service", ".scope")):
        path = path.rpartition("/")[0]
    return path if path.endswith(".service") else ""


def cgroups_of(pid: int) -> tuple[str, str]:
    """In the v2 tree, and in the v1 freezer's."""
    try:
        lines = b"\n" + read_file(f"/proc/{pid}/cgroup")
    except OSError:
        return "", ""
    # Its own line comes before that of the v2 tree, in which users can name cgroups.
    v1, _, v2 = lines.partition(b"\n0::")
    freezer = v1.partition(b":freezer:")[2].partition(b"\n")[0]
    return (
        os.fsdecode(v2.partition(b"\n")[0]),
        FREEZER + os.fsdecode(freezer) if len(freezer) > 1 else "",
    )


def current(identity: ProcessId) -> Process | None:
    """That very process, if it still lives."""
    process = basics(identity.pid)
    return process if process and process.start == identity.start and process.alive else None


def cpu_used(identity: ProcessId) -> CpuUsed | None:
    """None if that very process has gone."""
    try:
        fields = read_file(f"/proc/{identity.pid}/stat").rpartition(b") ")[2].split()
    except OSError:
        return None
    if len(fields) < 20 or int(fields[19]) != identity.start:
        return None
    user, system, childrens_user, childrens_system = map(int, fields[11:15])
    return CpuUsed(
        (user + system) / TICKS_PER_SECOND, (childrens_user + childrens_system) / TICKS_PER_SECOND
    )


def lives(process: Process) -> bool:
    if not is_in_use(process.pid):
        return False
    return is_hidden(process.pid) if process.is_hidden else current(process.id) is not None


def is_in_use(pid: int) -> bool:
    """Far cheaper than a look for a folder of /proc that has gone."""
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:  # a security module's answer for a process that is there
        pass
    return True


def is_hidden(pid: int) -> bool:
    """There, but kept from us by /proc's `hidepid`."""
    return is_in_use(pid) and basics(pid) is None


def identify(pid: int) -> ProcessId:
    if process := basics(pid):
        return process.id
    raise ProcessLookupError(f"process {pid} is gone")


def lineage(pid: int, generations: int) -> list[Process]:
    """The process and those above it, eldest first."""
    line: list[Process] = []
    while len(line) < generations and (process := read(pid)):
        line.insert(0, process)
        pid = process.ppid
    return line


def own_ancestors() -> set[int]:
    """With our own pid."""
    pids = {os.getpid()}
    pid = os.getppid()
    while pid not in pids and (process := basics(pid)):
        pids.add(pid)
        pid = process.ppid
    return pids


def age(process: Process) -> float:
    return round(uptime() - process.start / TICKS_PER_SECOND, 2)


def sender(info: signal.struct_siginfo) -> dict[str, object]:
    """Who sent a signal. Ask at once: a `kill` command is soon gone."""
    process = basics(info.si_pid)
    return {"pid": info.si_pid, "uid": info.si_uid, "name": process.name if process else ""}


def program(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except OSError:
        return ""


def ignored_signals(pid: int) -> set[int]:
    try:
        mask = int(_line(read_file(f"/proc/{pid}/status"), b"SigIgn:"), 16)
    except OSError:
        return set()
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def wait_status(pid: int) -> int | None:
    """Of a zombie that its parent has not waited for. The kernel tells only root."""
    fields = read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    return int(fields[49]) if len(fields) > 49 and os.geteuid() == 0 else None


def working_folder(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/cwd")


def children_of(pid: int) -> list[int]:
    return list(map(int, read_table(f"/proc/{pid}/task/{pid}/children").split()))


def living_children(parent: ProcessId) -> list[int]:
    """None if that very process has gone."""
    try:
        pids = children_of(parent.pid)
    except OSError:
        return []
    return pids if current(parent) else []


def threads(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def waits_on(pid: int) -> str:
    """The kernel function that the process sleeps in, where the kernel tells."""
    try:
        return os.fsdecode(read_file(f"/proc/{pid}/wchan")).removeprefix("0")
    except OSError:
        return ""


def is_busy_with(pid: int, number: int) -> bool:
    """False once the process sleeps with that signal neither pending nor blocked, or has gone."""
    try:
        status = read_file(f"/proc/{pid}/status")
    except OSError:
        return False
    held = int(_line(status, b"ShdPnd:"), 16) | int(_line(status, b"SigBlk:"), 16)
    return _line(status, b"State:").split()[0] != b"S" or bool(held >> (number - 1) & 1)


def own_environment() -> dict[bytes, bytes]:
    """As it was at exec: Python adds LC_CTYPE to `os.environ`."""
    entries = (entry.partition(b"=") for entry in read_file("/proc/self/environ").split(b"\0"))
    return {name: value for name, _, value in entries if name}


def own_descriptors() -> list[int]:
    """In a chroot with no /proc, where only `install` runs, all that it could have open."""
    try:
        return [int(name) for name in os.listdir("/proc/self/fd")]
    except FileNotFoundError:
        return list(range(_USUAL_OPEN_FILES))


def _line(content: bytes, label: bytes) -> bytes:
    # Anchored at a newline, which the kernel escapes in a process's name.
    return content.partition(b"\n" + label)[2].partition(b"\n")[0]


def _tag_in(limits: bytes) -> int:
    """See `tag.py`. An earlier release set the hard limit too."""
    soft, hard, _ = _line(limits, b"Max file locks").split()
    if soft != b"unlimited":
        return _tag(soft) or _tag(hard)
    return _tag(_line(limits, b"Max realtime timeout").lstrip().partition(b" ")[0])


def _tag(limit: bytes) -> int:
    value = int(limit) if limit.isdigit() else 0
    return value if is_tag(value) else 0
