from __future__ import annotations

import argparse

from jobreaper.cli import install
from jobreaper.schedulers.wiring import Wish

EXAMPLE = "jobreaper uninstall sge"


def configure(parser: argparse.ArgumentParser) -> None:
    install.add_target(parser)


def run(options: argparse.Namespace) -> int:
    return install.carry_out(
        options, Wish(options.target, options.queues, options.dry_run, remove=True)
    )
