"""The commands and their options, as the parsers themselves have them."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import NamedTuple

from jobreaper.cli import main


class Command(NamedTuple):
    name: str
    parser: argparse.ArgumentParser
    arguments: list[argparse.Action]


def commands() -> Iterator[Command]:
    for name in main.COMMANDS:
        actions = main.parser_for([name])._actions
        (chooser,) = (each for each in actions if isinstance(each, argparse._SubParsersAction))
        parser = chooser.choices[name]
        yield Command(name, parser, [each for each in parser._actions if each.dest != "help"])
