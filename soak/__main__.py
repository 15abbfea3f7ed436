"""Run seeded jobs under faults on the lab's daemons. Exits 1 unless all counts are 0."""

import argparse
import os
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import pytest

from soak import sabotage
from soak.run import soak
from soak.sites import SITES
from soak.tally import COUNTS, Tally
from tests.conftest import running_lab
from tests.lab.upgrade.releases import EARLIER

_PROGRAMS = ("at", "tmux", "squashfuse", "mksquashfs")


def parse():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="shared among the schedulers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--scheduler",
        choices=SITES,
        nargs="+",
        action="extend",
        help="by default sge and slurm, and each other one whose ..._PREFIX is set",
    )
    parser.add_argument(
        "--break", dest="broken", choices=COUNTS, help="sabotage the product, so that this rises"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="save the logs of each round that has findings"
    )
    parser.add_argument(
        "--no-upgrade",
        dest="upgrade",
        action="store_false",
        help=f"stay with release {EARLIER}, whose faults the soak must find",
    )
    options = parser.parse_args()
    usual = [name for name, site in SITES.items() if not site.prefix or site.prefix in os.environ]
    options.scheduler = list(dict.fromkeys(options.scheduler or usual))
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    for name in set(options.scheduler) - set(usual):
        parser.error(f"set {SITES[name].prefix} to where {name} is installed")
    for name in options.scheduler:
        if not (options.upgrade or SITES[name].is_in_earlier_release):
            parser.error(f"release {EARLIER} has no {name}")
        if options.broken and not sabotage.is_possible(name, options.broken):
            parser.error(f"there is no --break {options.broken} for {name}")
    return options


def soak_all(shares, options):
    """Side by side, each scheduler in a lab of its own."""
    total, stop = Tally(), threading.Event()
    with ExitStack() as stack:
        labs = {
            name: stack.enter_context(running_lab(name, (*_PROGRAMS, *SITES[name].programs)))
            for name in shares
        }
        pool = stack.enter_context(ThreadPoolExecutor(len(labs)))
        stack.callback(stop.set)
        runs = {
            pool.submit(soak, SITES[name](lab), shares[name], options, stop): name
            for name, lab in labs.items()
        }
        for run in as_completed(runs):
            name = runs[run]
            if error := run.exception():  # the other schedulers' counts are still of use
                traceback.print_exception(type(error), error, error.__traceback__)
                total.findings.append(f"{name}: the run broke off, and is not counted")
                continue
            total.add(run.result(), f"{name}: ")
            total.count("runs", f"{name}, seed {options.seed}")
            total.count("seconds", f"CPU, in the lab of {name}", _cpu_seconds(labs[name]))
    return total


def _cpu_seconds(lab):
    """Of all that has run on its hosts: daemons, jobs, hooks and commands."""
    cgroup = Path((lab.folder / "cgroup").read_text().strip())
    return round(int((cgroup / "cpu.stat").read_text().split()[1]) / 1e6)


def main():
    options, began = parse(), time.monotonic()
    turns = [name for name in options.scheduler for _ in range(SITES[name].share)]
    shares = Counter(islice(cycle(turns), options.jobs))
    listing = ", ".join(f"{name} {count}" for name, count in shares.items())
    print(f"seed {options.seed}, {options.jobs} jobs: {listing}", flush=True)
    try:
        total = soak_all(shares, options)
    except (pytest.skip.Exception, pytest.fail.Exception) as lack:
        print(f"soak: {lack.msg}", file=sys.stderr)
        return 2
    total.count("seconds", "CPU, in the soak itself", round(time.process_time()))
    total.count("seconds", "wall", round(time.monotonic() - began))
    print(*total.lines(), sep="\n")
    return 0 if total.is_clean() else 1


sys.exit(main())
