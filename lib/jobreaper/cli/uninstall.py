from __future__ import annotations

import argparse

from jobreaper.cli import install
from jobreaper.schedulers.base import InstallRequest

EXAMPLE = "jobreaper uninstall sge"


def configure(parser: argparse.ArgumentParser) -> None:
    install.add_target(parser)


def run(options: argparse.Namespace) -> int:
    return install.carry_out(
        options, InstallRequest(options.target, options.queues, options.dry_run, remove=True)
    )
