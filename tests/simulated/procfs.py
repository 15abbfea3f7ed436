"""The text of /proc's files, so that the library's own parsers read the table."""

from tests.simulated.clock import TICK

_NOBODYS_LOGIN = 4294967295


def read(node, path):
    whole_node = {
        "/proc/sys/kernel/random/boot_id": node.boot_id,
        "/proc/loadavg": f"0.00 0.00 0.00 1/1 {node.processes.last_pid}",
        "/proc/cgroups": "#subsys_name\thierarchy\tnum_cgroups\tenabled",
        "/proc/vmstat": "pgfault 0\noom_kill 0",
    }
    if path in whole_node:
        return f"{whole_node[path]}\n".encode()
    pid, *_, name = path.split("/")[2:]
    node.clock.advance(node.seconds_per_read)
    return str(_FILES[name](node, node.visible(int(pid)))).encode()


def _stat(node, process):
    state = "R" if process.state == "S" and process.cpus else process.state
    fields = [state, process.ppid, process.pgid, process.sid, *[0] * 18, 0]
    fields[11] = int(process.cpu_seconds(node.clock.uptime) / TICK)
    fields[13] = int(process.children_cpu_seconds / TICK)
    fields[17], fields[19], fields[21] = 1, process.start, process.resident_pages  # 1 thread
    return f"{process.pid} ({process.name}) {' '.join(map(str, fields))}"


def _status(node, process):
    groups = " ".join(map(str, process.groups))
    return f"Name:\t{process.name}\nTgid:\t{process.pid}\nUid:\t{process.uid}\nGroups:\t{groups}"


def _limits(node, process):
    limit = process.tag or "unlimited"
    return f"Limit Soft Hard Units\nMax file locks {limit} {limit} locks"


def _children(node, process):
    return " ".join(str(child.pid) for child in node.processes.children_of(process))


def _audit(process):
    return process.audit_session or (_NOBODYS_LOGIN, _NOBODYS_LOGIN)


_FILES = {
    "stat": _stat,
    "status": _status,
    "limits": _limits,
    "children": _children,
    "cgroup": lambda node, process: f"0::{process.cgroup}",
    "wchan": lambda node, process: "nfs_wait" if process.is_stuck else "0",
    "sessionid": lambda node, process: _audit(process)[0],
    "loginuid": lambda node, process: _audit(process)[1],
}
