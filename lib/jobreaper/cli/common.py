"""Options and output that several commands share."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterable

from jobreaper import config
from jobreaper.errors import UsageError
from jobreaper.report import text
from jobreaper.spool import layout


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="FILE", help=f"read this, not {config.MAIN_FILE}")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would be done")


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spool", metavar="DIR", help="read this spool alone")
    add_policy(parser)
    add_json(parser)


def spools(options: argparse.Namespace) -> list[str]:
    """The node's spool, and for a user the one in her home too."""
    policy = config.load(options.policy)
    if options.spool is None:
        return [policy.spool] if os.geteuid() == 0 else [policy.spool, layout.home_spool()]
    if not os.path.isdir(options.spool):
        raise UsageError(f"{options.spool}: no such folder")
    return [options.spool]


def count(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number")
    return min(int(word), sys.maxsize)


def complain(message: str) -> None:
    print(f"jobreaper: {text.escaped(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_lines(lines: Iterable[str], *, fit: bool = False) -> None:
    """With `fit`, lines are cut to the terminal's width, as `ps` does."""
    width = os.get_terminal_size(1).columns if fit and os.isatty(1) else 0
    for line in lines:
        print(line if not 0 < width < len(line) else f"{line[: width - 1]}>")
