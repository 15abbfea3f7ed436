"""Timing a command on a lab host from outside."""

import statistics
from pathlib import Path
from typing import NamedTuple

CLUSH = "python -I -c 'from ClusterShell.CLI.Clush import main; main()'"


class Times(NamedTuple):
    """In seconds."""

    wall: float
    cpu: float  # of the whole lab
    callers_cpu: float  # of the host that ran the command


def timed(lab, where, command):
    cgroups = ("", where.rpartition("@")[2])
    before = [cpu_seconds(lab, each) for each in cgroups]
    process = lab.start(where, f"TIMEFORMAT=%R; time {{ {command}; }} </dev/null >/dev/null")
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    used = (cpu_seconds(lab, each) - earlier for each, earlier in zip(cgroups, before))
    return Times(float(errors.split()[-1]), *used)


def medians(samples):
    return Times(*map(statistics.median, zip(*samples)))


def in_turns(lab, where, rounds, *commands):
    """For each command, its median times."""
    taken = [[timed(lab, where, command) for command in commands] for _ in range(rounds)]
    return list(map(medians, zip(*taken)))


def empty_python(lab, nodes):
    """The yardstick for a call to many nodes."""
    return f"{CLUSH} -S -w '{nodes}' {lab.venv}/bin/python -I -c pass"


def cpu_seconds(lab, host=""):
    cgroup = Path((lab.folder / "cgroup").read_text().strip()) / host
    return int((cgroup / "cpu.stat").read_text().split()[1]) / 1e6
