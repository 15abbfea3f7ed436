from __future__ import annotations

import argparse
import os

from jobreaper.cli import common
from jobreaper.errors import UsageError
from jobreaper.schedulers import hook_files, rollout, wiring

EXAMPLE = "jobreaper hooks /opt/jobreaper/hooks"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the scripts there will use this Python")
    common.add_dry_run(parser)


def run(options: argparse.Namespace) -> int:
    warnings = wiring.check_interpreter()
    changes = []
    for name in hook_files.names():
        path = os.path.abspath(os.path.join(options.folder, name))
        if not hook_files.is_ours(wiring.read_file(path) or hook_files.render(name)):
            raise UsageError(f"{path} is a site's own hook; `install` keeps those running")
        changes += wiring.write_file(path, hook_files.render(name), 0o755)
    rollout.carry_out(wiring.Plan(changes, warnings), common.say, dry_run=options.dry_run)
    return 0
