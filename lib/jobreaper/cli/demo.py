from __future__ import annotations

import argparse

from jobreaper import config
from jobreaper.cli import common
from jobreaper.errors import Failure
from jobreaper.report import job_report
from jobreaper.run import demo
from jobreaper.spool import append, reading

EXAMPLE = "jobreaper demo"


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_policy(parser)


def run(options: argparse.Namespace) -> int:
    policy = config.load(options.policy)
    print("A job leaves two detached workers: one saves on TERM, one ignores it.\n", flush=True)
    result = demo.run(policy)
    tracked = result.outcome.tracked
    if result.outcome.fault:
        raise Failure(f"the record was not written: {result.outcome.fault}")
    common.print_lines(
        job_report.tell(reading.read(f"{tracked.spool}/{append.record_name(tracked.job)}"))
    )
    saved = f"saved {result.checkpoint!r}" if result.checkpoint else "saved NOTHING"
    fate = "was not touched" if result.bystander_lived else "IS GONE"
    print(f"\nThe first worker {saved}.")
    print(f"An innocent process of the same user (pid {result.bystander}) {fate}.")
    print(f"To see this again: jobreaper show {tracked.job.label}")
    return 0 if result.checkpoint and result.bystander_lived else 1
