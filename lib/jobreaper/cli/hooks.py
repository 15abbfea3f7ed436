from __future__ import annotations

import argparse
import os

from jobreaper.cli import common
from jobreaper.errors import UsageError
from jobreaper.install import rollout
from jobreaper.schedulers.base import Plan
from jobreaper.wiring import hook_files, plans

EXAMPLE = "jobreaper hooks /opt/jobreaper/hooks"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the scripts there will use this Python")
    common.add_dry_run(parser)


def run(options: argparse.Namespace) -> int:
    warnings = plans.check_interpreter()
    changes = []
    for name in hook_files.names():
        path = os.path.abspath(os.path.join(options.folder, name))
        if not hook_files.is_ours(plans.read_file(path) or hook_files.render(name)):
            raise UsageError(f"{path} is a site's own hook; `install` keeps those running")
        changes += plans.write_file(path, hook_files.render(name), 0o755)
    rollout.carry_out(Plan(changes, warnings), common.say, dry_run=options.dry_run)
    return 0
