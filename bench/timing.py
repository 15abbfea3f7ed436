"""Timing a command on a lab host from outside."""

from pathlib import Path

CLUSH = "python -I -c 'from ClusterShell.CLI.Clush import main; main()'"


def timed(lab, where, command):
    """Its seconds, and the CPU seconds of the whole lab meanwhile."""
    before = _cpu_seconds(lab)
    process = lab.start(where, f"TIMEFORMAT=%R; time {{ {command}; }} </dev/null >/dev/null")
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return float(errors.split()[-1]), _cpu_seconds(lab) - before


def _cpu_seconds(lab):
    cgroup = Path((lab.folder / "cgroup").read_text().strip())
    return int((cgroup / "cpu.stat").read_text().split()[1]) / 1e6
