"""The `jobreaper` command: picks the subcommand, and turns errors into one line and a status."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from jobreaper import __version__, cluster
from jobreaper.cli import common
from jobreaper.errors import Failure
from jobreaper.kernel import accounts
from jobreaper.light_typing import NoReturn

# argparse makes a formatter for each option. To ask the terminal's width it would load `shutil`.
_WHILE_ADDING = partial(argparse.HelpFormatter, width=80)
# Only the module of the command that is called gets imported.
COMMANDS = {
    "run": "run a command as a job, and reap what it leaves",
    "demo": "run a small messy job beside an innocent process, and show its record",
    "list": "list the newest jobs",
    "show": "show a job's tree, signals and leftovers",
    "why": "say what ended a job, and who sent the signal",
    "report": "sum up what jobs left behind, what it cost, and how they ended",
    "ps": "list every process with its job and a verdict",
    "reap": "clean up after a job on all its nodes, or end the rogues of all jobs",
    "sweep": "finish jobs whose end hook never came, and expire old records",
    "collect": "pull the nodes' new records into the archive",
    "reboot": "reboot nodes a few at a time, each once it is empty",
    "install": "wire a scheduler, or ssh, on this node or many",
    "uninstall": "restore what was there before install",
    "doctor": "say whether the wiring works, and how to mend it",
    "hooks": "copy the hook scripts to a folder, for wiring by hand",
}


def console() -> NoReturn:
    """As `main`, without the time that Python takes to put everything away."""
    status = main()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        options = parser_for(arguments).parse_args(arguments)
        status: int = options.run(options)
        if sys.stdout:
            sys.stdout.flush()
        here = {common.this_node(): missed} if (missed := accounts.unanswered()) else {}
        common.complain_of({**cluster.not_looked_up, **here})
    except Failure as failure:
        common.complain(str(failure))
        return failure.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's own last flush complains
        return 128 + signal.SIGPIPE
    except OSError as error:
        common.complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def parser_for(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """It knows the options of only the command that the arguments begin with."""
    parser = argparse.ArgumentParser(
        prog="jobreaper",
        description="End all that a batch job started, and nothing else.",
        epilog="Exit status: 0 fine, 1 something found or left undone, 2 wrong call or policy.",
        formatter_class=_WHILE_ADDING,
    )
    parser.add_argument("--version", action="version", version=f"jobreaper {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", prog=parser.prog)
    for name in COMMANDS.keys() & arguments[:1] or COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=_WHILE_ADDING,
        )
        if name in arguments[:1]:
            module = importlib.import_module(f"jobreaper.cli.{name}")
            command.epilog = f"example:\n  {module.EXAMPLE}"
            module.configure(command)
            command.set_defaults(run=module.run)
        command.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.formatter_class = argparse.HelpFormatter
    return parser
