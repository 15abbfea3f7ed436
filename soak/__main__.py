"""Run seeded jobs under faults on the lab's daemons. Exits 1 unless all five counts are 0."""

import argparse
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import pytest

from soak.run import soak
from soak.sites import SITES
from soak.tally import COUNTS, Tally
from tests.conftest import running_lab


def parse():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000, help="shared among the schedulers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--scheduler",
        choices=SITES,
        nargs="+",
        action="extend",
        help="by default sge and slurm, and torque if TORQUE_PREFIX is set",
    )
    parser.add_argument(
        "--break", dest="broken", choices=COUNTS, help="sabotage the product, so that this rises"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="save the logs of each round that has findings"
    )
    options = parser.parse_args()
    usual = [name for name in SITES if name != "torque" or os.environ.get("TORQUE_PREFIX")]
    options.scheduler = list(dict.fromkeys(options.scheduler or usual))
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if "torque" in options.scheduler and not os.environ.get("TORQUE_PREFIX"):
        parser.error("set TORQUE_PREFIX to where Torque is installed")
    return options


def soak_all(shares, options):
    """Side by side, each scheduler in a lab of its own."""
    total, stop = Tally(), threading.Event()
    with ExitStack() as stack:
        labs = {
            name: stack.enter_context(running_lab(name, SITES[name].programs)) for name in shares
        }
        pool = stack.enter_context(ThreadPoolExecutor(len(labs)))
        stack.callback(stop.set)
        runs = {
            pool.submit(soak, SITES[name](lab), shares[name], options, stop): name
            for name, lab in labs.items()
        }
        for run in as_completed(runs):
            total.add(runs[run], run.result())
    return total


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
    print(*total.lines(), f"took {time.monotonic() - began:.0f} s", sep="\n")
    return 0 if total.is_clean() else 1


sys.exit(main())
