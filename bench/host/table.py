"""The rows of docs/figures.md that need no scheduler's daemon. Runs as root on a lab host."""

import glob
import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from measure import (
    JOBREAPER,
    PYTHON,
    Sample,
    Table,
    bare_python,
    in_turns,
    median,
    peak,
    plain_ps,
    timed,
)

import hooks

CROWD = [PYTHON, "-I", f"{os.path.dirname(__file__)}/crowd.py"]
GROWTH = 12  # "about ten times"
# What an end hook does, from its interpreter's start to its exit.
REAP = """
import gc, os, sys
gc.disable()  # as each hook does
from jobreaper import config
from jobreaper.lifecycle import job_end
from jobreaper.state import job_files
tracked, policy = job_files.load(sys.argv[1]), config.load()
cleanup = job_end.end([tracked], policy)
os._exit(cleanup.counts(tracked.job)["ended"] != int(sys.argv[2]))
"""
table = Table()


@contextmanager
def crowd(jobs, processes, kind="jobs"):
    """Gives the first job's key and cgroup."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*CROWD, kind, str(jobs), str(processes)], **pipes) as maker:
        yield maker.stdout.readline().split()
    Sample().collect_orphans()


def growth(what, small, large):
    figures = f"{median(large) * 1000:7.0f} ms {median(small) * 1000:7.0f} ms"
    table.ratio(f"ten times the {what}: time", median(large) / median(small), GROWTH, figures)
    figures = f"{peak(large):7.0f} MB {peak(small):7.0f} MB"
    table.ratio(f"ten times the {what}: memory", peak(large) / peak(small), GROWTH, figures)


def added(work, ends, ps, bare, end_alone, bare_then):
    """The hook's own time is from minutes ago, and the machine's pace drifts as a bare Python's."""
    table.row(work, ends, ps, 0.25, less=end_alone * median(bare) / bare_then)
    table.row("  with no allowance for drift", ends, ps, None, less=end_alone)


def bench_hooks():
    schedulers = [hooks.GridEngine(), hooks.OpenPBS(), hooks.Torque(), hooks.Slurm()]
    alone = {}
    for each in schedulers:
        bare, starts, ends = in_turns(31, bare_python, each.start, each.end)
        table.row(f"{each.name}: start hook", starts, bare, 5)
        table.row(f"{each.name}: end hook of a clean job", ends, bare, 5)
        alone[each] = median(ends), median(bare)
    bench_waiting(schedulers[0])
    with crowd(680, 13_000):
        for each in schedulers:
            bare, ps, _, ends = in_turns(15, bare_python, plain_ps, each.start, each.end)
            added(f"{each.name}: what 13,000 older processes add", ends, ps, bare, *alone[each])
    # The harder case: they started during the job.
    grid, grids = schedulers[0], [hooks.GridEngine() for _ in range(16)]
    for each in grids:
        each.start()
    with crowd(680, 13_000):
        bare, ps, ends = in_turns(15, bare_python, plain_ps, lambda: grids.pop().end())
    added(f"{grid.name}: what 13,000 younger ones add", ends, ps, bare, *alone[grid])
    hooks.check_records()
    print("Now that the node is wired:", flush=True)
    compare_ps("none", 68, 1300, 2.5, 3)
    compare_ps("none", 680, 13_000, 1.25, 2)


def bench_waiting(grid):
    def read(name, key):
        with open(f"/proc/{grid.wrapper.pid}/{name}") as file:
            return sum(int(line.split()[1]) for line in file if key in line.partition(":")[0])

    grid.start()
    time.sleep(4)  # past its one snapshot
    before = read("status", "ctxt_switches")
    time.sleep(3)
    woken = read("status", "ctxt_switches") - before
    with open(f"/proc/{grid.wrapper.pid}/smaps_rollup") as file:
        pss = next(int(line.split()[1]) for line in file if line.startswith("Pss:")) / 1024
    table.ratio("the wrapper as it waits: PSS in MB", pss, 10, f"woken {woken} times in 3 s")
    table.missed |= bool(woken)
    grid.end()


def compare_ps(kind, jobs, processes, limit, limit_as_json):
    with crowd(jobs, processes, kind):
        listings = (partial(timed, JOBREAPER, "ps", *flag) for flag in ([], ["--json"]))
        ps, ours, as_json = in_turns(11, plain_ps, *listings)
    where = f"{jobs} jobs" if kind == "jobs" else "no job"
    table.row(f"jobreaper ps, {processes:,} processes in {where}", ours, ps, limit)
    table.row("  with --json, which reads every kind of evidence", as_json, ps, limit_as_json)
    return ours


def bench_ps():
    for kind, what in (("jobs", "processes and jobs"), ("none", "processes in no job")):
        growth(what, compare_ps(kind, 68, 1300, 2.5, 3), compare_ps(kind, 680, 13_000, 1.25, 2))


def reap(processes):
    with crowd(1, processes) as (key, _):
        sample = timed(PYTHON, "-I", "-c", REAP, key, str(processes))
        (record,) = glob.glob(f"/var/spool/jobreaper/jobs/{key.split('_')[1]}/*")
    sample.record_bytes = os.path.getsize(record)
    return sample


def kill_cgroup(processes):
    with (
        crowd(1, processes) as (_, cgroup),
        open(f"/sys/fs/cgroup{cgroup}/cgroup.events") as events,
    ):
        changed = select.poll()
        changed.register(events, select.POLLPRI)
        sample = Sample()
        with open(f"/sys/fs/cgroup{cgroup}/cgroup.kill", "w") as file:
            file.write("1")
        while os.pread(events.fileno(), 99, 0).startswith(b"populated 1"):
            changed.poll(1)
        return sample.stop()


def bench_reap():
    killed, reaped = in_turns(9, partial(kill_cgroup, 1000), partial(reap, 1000))
    table.row("reaping and recording 1,000 processes", reaped, killed, 3)
    few, many = in_turns(3, partial(reap, 2000), partial(reap, 20_000), is_warm=True)
    growth("leftovers", few, many)
    sizes = [each[0].record_bytes for each in (many, few)]
    figures = f"{sizes[0] >> 10:7} kB {sizes[1] >> 10:7} kB"
    table.ratio("ten times the leftovers: the record's size", sizes[0] / sizes[1], 1.1, figures)


def sweep(jobs):
    subprocess.run(
        [*CROWD, "lost", str(jobs), str(jobs * 19)], check=True, stdout=subprocess.DEVNULL
    )
    sample = timed(JOBREAPER, "sweep")
    assert not os.listdir("/run/jobreaper/jobs")
    Sample().collect_orphans()
    return sample


def bench_sweep():
    growth("lost jobs in one sweep", *in_turns(2, partial(sweep, 34), partial(sweep, 340)))


def bench_records():
    spools = {count: f"/var/tmp/spool-{count}" for count in (100, 1000, 10_000, 100_000)}
    for count, spool in spools.items():
        subprocess.run([*CROWD, "records", spool, str(count)], check=True)

    def read(count, *command):
        return partial(timed, JOBREAPER, *command, "--spool", spools[count])

    for command in (["show", "77"], ["list"]):
        few, many = in_turns(15, read(100, *command), read(100_000, *command))
        table.row(f"{command[0]} among 100,000 records, against 100", many, few, 1.5)
    every = ("list", "--count", "cause")
    growth("records, all counted", *in_turns(3, read(1000, *every), read(10_000, *every)))


# `ps` comes first, as `hooks` wires the node.
for part in sys.argv[1:] or ("ps", "hooks", "reap", "sweep", "records"):
    globals()[f"bench_{part}"]()
sys.exit(table.missed)
